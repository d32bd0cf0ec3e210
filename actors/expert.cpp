#include "actors/module_pools.hpp"
#include "kernels/experts/expert_keeper.hpp"
#include "runtime/experts/batch_size.hpp"

namespace floret {
namespace {

class ExpertShell {
public:
  using Handle = ExpertActor;

  ExpertShell(Handle::pointer self, Context context, ExpertUid uid)
      : self_(self), context_(std::move(context)), uid_(std::move(uid)), pools_(self, context_) {
    const int rows = most_rows(context_->find(&Roster::keeper)->factory().schema(),
                               context_->config.max_batch_size);
    pools_.start(context_, 0, to_string(uid_), rows,
                 [this](const Pools& pools) { context_->roster->experts[uid_].pools = pools; });
    tell(context_->find(&Roster::node), msg::loaded_v, msg::experts_v);
    schedule_save();
  }

  Handle::behavior_type behavior() {
    return {
        [this](msg::children) { return pools_.children(); },
        [this](msg::tick) { save(); },
    };
  }

private:
  // The period starts when a save ends, so a slow disk gets no backlog.
  void save() {
    ask(
        self_, context_->find(&Roster::saver), [this](bool) { schedule_save(); },
        [this](const caf::error& cause) {
          if (const auto error = from_caf(cause)) {
            log::warn("{} keeps its earlier checkpoints, and will try again: {}", to_string(uid_),
                      error->what());
            context_->status.note_error(
                fmt::format("cannot save {}: {}", to_string(uid_), error->what()));
          }
          schedule_save();
        },
        msg::save_v, box(uid_));
  }

  void schedule_save() {
    const ExpertConfig& config = context_->config.experts;
    if (config.checkpoint_dir) tell_later(config.checkpoint_period, Handle(self_), msg::tick_v);
  }

  Handle::pointer self_;
  Context context_;
  ExpertUid uid_;
  ModulePools pools_;
};

}  // namespace

ExpertActor spawn_expert(caf::actor_system& system, const Context& context, const ExpertUid& uid) {
  return spawn_shell<ExpertShell>(system, context, uid);
}

}  // namespace floret
