#include "actors/node_context.hpp"

namespace floret {
namespace {

class LookoutShell {
public:
  using Handle = LookoutActor;

  LookoutShell(Handle::pointer, Context context)
      : context_(std::move(context)),
        lookout_(
            context_->config, *context_->network, context_->status,
            [this] { context_->announce(); }, context_->stopping.get_token()) {}

  Handle::behavior_type behavior() {
    return {
        [this](msg::join) { return answer([&] { return lookout_.join(); }); },
        [this](msg::choose) { return answer([&] { return box(lookout_.choose_blocks()); }); },
        [this](msg::choose, const Box<Uids>& saved) {
          return answer([&] { return box(lookout_.choose_experts(*saved)); });
        },
        [this](msg::look, bool may_move) {
          return answer([&] { return box(lookout_.look_around(may_move)); });
        },
    };
  }

private:
  Context context_;
  Lookout lookout_;
};

}  // namespace

LookoutActor spawn_lookout(caf::actor_system& system, const Context& context) {
  return spawn_shell<LookoutShell, caf::detached>(system, context);
}

}  // namespace floret
