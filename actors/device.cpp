#include "actors/node_context.hpp"
#include "runtime/base/priority.hpp"

namespace floret {
namespace {

class DeviceShell {
public:
  using Handle = DeviceActor;

  DeviceShell(Handle::pointer self, Context context, Work work)
      : self_(self),
        context_(std::move(context)),
        work_(work),
        device_(make_device(*context_, work)) {
    publish_cache();
  }

  Handle::behavior_type behavior() {
    return {
        [this](msg::run) { run(); },
        [this](msg::open, const Box<CacheRequest>& request) {
          device_.open(std::move(*request), Clock::now());
          publish_cache();
        },
        [this](msg::close, CacheId id) {
          device_.close(id, Clock::now());
          publish_cache();
        },
        [this](msg::tick) {
          device_.tick(Clock::now());
          publish_cache();
        },
    };
  }

private:
  static Device make_device(NodeContext& context, Work work) {
    // First, since the engine's threads take after this one.
    if (work == Work::training) work_in_background();
    const NodeInfo info = context.status.info(Clock::now());
    return {*context.find(&Roster::model),
            work == Work::training ? 0 : info.cache_size / info.page_bytes,
            context.config.prefix_cache, std::bind_front(&NodeContext::weights, &context)};
  }

  void run() {
    const Time now = Clock::now();
    auto [batch, again] = context_->staging(work_).take(now);
    // Every arrival asks, and one alarm that is soon enough does for all.
    if (again && (alarm_ <= now || alarm_ > *again)) {
      alarm_ = *again;
      tell_later(alarm_ - now, Handle(self_), msg::run_v);
    }
    if (!batch) return;
    const Device::Computed computed = device_.run(std::move(*batch));
    context_->staging(work_).finish(computed.tokens, computed.at);
    publish_cache();
    // Through the mailbox, so that opening, closing and shutting down get their turn.
    tell(Handle(self_), msg::run_v);
  }

  void publish_cache() {
    if (work_ == Work::training) return;
    context_->status.update([&](NodeInfo& info) {
      info.cache_free = device_.free_bytes();
      info.cache_used = device_.used_bytes();
      info.reused_tokens = device_.reused_tokens();
    });
  }

  Handle::pointer self_;
  Context context_;
  Work work_;
  Device device_;
  Time alarm_;
};

}  // namespace

DeviceActor spawn_device(caf::actor_system& system, const Context& context, Work work) {
  return spawn_shell<DeviceShell, caf::detached>(system, context, work);
}

}  // namespace floret
