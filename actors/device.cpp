#include "actors/node_context.hpp"
#include "kernels/experts/expert_batch.hpp"
#include "runtime/base/priority.hpp"

namespace floret {
namespace {

class DeviceShell {
public:
  using Handle = DeviceActor;

  DeviceShell(Handle::pointer self, Context context, int index, Work work)
      : self_(self),
        context_(std::move(context)),
        station_(context_->stations.at(index)),
        work_(work) {
    const std::vector<Model> models = context_->find(&Roster::models);
    if (models.empty()) return;  // Experts alone have no inference to give way to.
    // First, since the engine's threads take after this one.
    if (work == Work::training) work_in_background();
    const MemoryPlan::Share share = context_->find(&Roster::plan).shares.at(index);
    blocks_.emplace(models.at(index), work == Work::training ? 0 : share.cache_pages,
                    context_->config.prefix_cache,
                    std::bind_front(&NodeContext::weights, context_.get()));
    with_blocks([](Device&) {});
  }

  Handle::behavior_type behavior() {
    return {
        [this](msg::run) { run(); },
        [this](msg::open, const Box<CacheRequest>& request) {
          with_blocks([&](Device& device) { device.open(std::move(*request), Clock::now()); });
        },
        [this](msg::close, CacheId id) {
          with_blocks([&](Device& device) { device.close(id, Clock::now()); });
        },
        [this](msg::tick) { with_blocks([](Device& device) { device.tick(Clock::now()); }); },
    };
  }

private:
  void run() {
    const Time now = Clock::now();
    Staging& staging = station_.staging(work_);
    Staging::Turn turn = staging.take(now);
    // Every arrival asks, and one alarm that is soon enough does for all.
    if (turn.again && (alarm_ <= now || alarm_ > *turn.again)) {
      alarm_ = *turn.again;
      tell_later(alarm_ - now, Handle(self_), msg::run_v);
    }
    if (!turn.batch) return;
    Batch& batch = *turn.batch;
    const PoolKind kind = batch.front().pool_kind();
    context_->metrics.note_waits(batch, now);
    if (batch.front().expert) {
      const auto find = [this](const ExpertUid& uid) { return context_->expert(uid).module; };
      const int rows = run_expert_batch(std::move(batch), find, context_->config.compute.threads);
      context_->metrics.note_batch(kind, rows, Clock::now() - now);
    } else {
      with_blocks([&](Device& device) {
        const Device::Computed computed = device.run(std::move(batch));
        staging.finish(computed.tokens, computed.at);
        context_->metrics.note_batch(kind, computed.tokens, computed.at - now, computed.onward);
      });
    }
    // Through the mailbox, so that opening, closing and shutting down get their turn.
    tell(Handle(self_), msg::run_v);
  }

  /// And then publishes the state of the KV cache.
  template <class Action>
  void with_blocks(Action action) {
    if (!blocks_) return;
    Device& device = *blocks_;
    action(device);
    if (work_ == Work::training) return;
    station_.cache_free = device.free_bytes();
    station_.cache_used = device.used_bytes();
  }

  Handle::pointer self_;
  Context context_;
  Station& station_;
  Work work_;
  std::optional<Device> blocks_;
  Time alarm_;
};

}  // namespace

DeviceActor spawn_device(caf::actor_system& system, const Context& context, int device, Work work) {
  return spawn_shell<DeviceShell, caf::detached>(system, context, device, work);
}

}  // namespace floret
