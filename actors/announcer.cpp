#include "actors/node_context.hpp"
#include "runtime/discovery/directory.hpp"

namespace floret {
namespace {

class Announcer {
public:
  using Handle = AnnouncerActor;

  Announcer(Handle::pointer self, Context context) : self_(self), context_(std::move(context)) {
    tick();
  }

  Handle::behavior_type behavior() {
    return {
        [this](msg::announce, const Box<std::function<void()>>& stored) { publish(*stored); },
        [this](msg::tick) { tick(); },
    };
  }

private:
  void tick() {
    publish([] {});
    tell_later(context_->config.update_period, Handle(self_), msg::tick_v);
  }

  void publish(std::function<void()> stored) {
    const Duration lifetime = context_->config.record_lifetime();
    NodeNetwork& network = *context_->network;
    publish_record(network.dht, context_->status.next_announcement(Clock::now() + lifetime),
                   network.state.identity(), lifetime, std::move(stored));
  }

  Handle::pointer self_;
  Context context_;
};

}  // namespace

AnnouncerActor spawn_announcer(caf::actor_system& system, const Context& context) {
  return spawn_shell<Announcer>(system, context);
}

}  // namespace floret
