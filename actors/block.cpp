#include "actors/node_context.hpp"
#include "actors/supervisor.hpp"

namespace floret {
namespace {

class BlockShell {
public:
  using Handle = BlockActor;

  BlockShell(Handle::pointer self, Context context, int index)
      : self_(self), context_(std::move(context)), index_(index), pools_(self) {
    on_down(self, [this](const caf::down_msg& down) { pools_.handle(down); });
    ask(
        self, context_->find(&Roster::loader),
        [this](const Box<const LoadedBlock>& loaded) { serve(loaded); },
        [this](const caf::error& cause) { give_up(cause); }, msg::load_v, index);
  }
  BlockShell(const BlockShell&) = delete;
  BlockShell& operator=(const BlockShell&) = delete;

  ~BlockShell() {
    std::erase_if(context_->roster->blocks,
                  [&](const auto& entry) { return entry.second.loaded == hosted_.loaded; });
  }

  Handle::behavior_type behavior() {
    return {[this](msg::children) { return box(pools_.children()); }};
  }

private:
  void serve(Box<const LoadedBlock> loaded) {
    hosted_.loaded = std::move(loaded);
    start_pool("forward", hosted_.forward);
    start_pool("backward", hosted_.backward);
    tell(context_->find(&Roster::node), msg::loaded_v, index_);
  }

  void start_pool(const std::string& pass, PoolActor& pool) {
    const std::string name = fmt::format("{} {}", pass, index_);
    pools_.start(name, [this, name, &pool] {
      pool = spawn_pool(self_->system(), context_, Work::training, name);
      context_->roster->blocks[index_] = hosted_;
      return pool;
    });
  }

  // A bad checkpoint is the node's to report. A loader that crashed is worth another try.
  void give_up(const caf::error& cause) {
    if (const auto error = from_caf(cause)) {
      tell(context_->find(&Roster::node), msg::failed_v, index_, box(*error));
    } else {
      self_->quit(cause);
    }
  }

  Handle::pointer self_;
  Context context_;
  int index_;
  HostedBlock hosted_;
  Supervisor pools_;
};

}  // namespace

BlockActor spawn_block(caf::actor_system& system, const Context& context, int index) {
  return spawn_shell<BlockShell>(system, context, index);
}

}  // namespace floret
