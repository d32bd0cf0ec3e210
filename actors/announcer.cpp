#include "actors/node_context.hpp"
#include "runtime/base/count_down.hpp"
#include "runtime/discovery/directory.hpp"
#include "runtime/discovery/expert_listings.hpp"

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
        [this](msg::announce, const Box<std::function<void()>>& stored) { announce(*stored); },
        [this](msg::tick) { tick(); },
    };
  }

private:
  void tick() {
    publish([] {});
    if (ExpertAnnouncements* listings = expert_listings())
      listings->publish_due(context_->network->dht);
    tell_later(context_->config.update_period, Handle(self_), msg::tick_v);
  }

  void announce(const std::function<void()>& stored) {
    ExpertAnnouncements* const listings = expert_listings();
    const auto one_stored = count_down(listings ? 2 : 1, stored);
    publish(one_stored);
    if (listings) listings->publish_all(context_->network->dht, one_stored);
  }

  /// Null unless the node serves experts now.
  ExpertAnnouncements* expert_listings() {
    const NodeRecord record = context_->status.record();
    if (record.experts == 0 || record.state != NodeState::online) return nullptr;
    if (!listings_) {
      listings_ = std::make_unique<ExpertAnnouncements>(
          record.endpoint.id, context_->status.experts(), context_->config.update_period,
          context_->config.record_lifetime());
    }
    return listings_.get();
  }

  void publish(std::function<void()> stored) {
    const Duration lifetime = context_->config.record_lifetime();
    NodeNetwork& network = *context_->network;
    publish_record(network.dht, context_->status.next_announcement(Clock::now() + lifetime),
                   network.state.identity(), lifetime, std::move(stored));
  }

  Handle::pointer self_;
  Context context_;
  std::unique_ptr<ExpertAnnouncements> listings_;
};

}  // namespace

AnnouncerActor spawn_announcer(caf::actor_system& system, const Context& context) {
  return spawn_shell<Announcer>(system, context);
}

}  // namespace floret
