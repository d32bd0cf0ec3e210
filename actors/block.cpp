#include "actors/module_pools.hpp"

namespace floret {
namespace {

class BlockShell {
public:
  using Handle = BlockActor;

  BlockShell(Handle::pointer self, Context context, int index)
      : self_(self), context_(std::move(context)), index_(index), pools_(self, context_) {
    ask(
        self, context_->find(&Roster::loader),
        [this](const Box<const LoadedBlock>& loaded) { serve(loaded); },
        [this](const caf::error& cause) { give_up(cause); }, msg::load_v, index);
  }
  BlockShell(const BlockShell&) = delete;
  BlockShell& operator=(const BlockShell&) = delete;

  ~BlockShell() {
    std::erase_if(context_->roster->blocks,
                  [&](const auto& entry) { return entry.second.loaded == loaded_; });
  }

  Handle::behavior_type behavior() {
    return {[this](msg::children) { return pools_.children(); }};
  }

private:
  void serve(Box<const LoadedBlock> loaded) {
    loaded_ = std::move(loaded);
    pools_.start(context_, context_->device_of(index_), std::to_string(index_),
                 context_->config.max_batch_size, [this](const Pools& pools) {
                   context_->roster->blocks[index_] = {loaded_, pools};
                 });
    tell(context_->find(&Roster::node), msg::loaded_v, index_);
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
  Box<const LoadedBlock> loaded_;
  ModulePools pools_;
};

}  // namespace

BlockActor spawn_block(caf::actor_system& system, const Context& context, int index) {
  return spawn_shell<BlockShell>(system, context, index);
}

}  // namespace floret
