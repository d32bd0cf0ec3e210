#pragma once

#include <functional>
#include <set>

#include "runtime/discovery/dht.hpp"
#include "runtime/experts/expert_uid.hpp"

namespace floret {

/// What a node's record says of these uids, so that listings of any others can be told apart.
std::uint64_t edition_of(const std::set<ExpertUid>& uids);

/// Keeps a node's experts in the DHT, under each prefix of their uids.
class ExpertAnnouncements {
public:
  ExpertAnnouncements(const PeerId& node, const std::set<ExpertUid>& uids, Duration update_period,
                      Duration lifetime);
  ~ExpertAnnouncements();

  /// Publishes everything, and calls back, on any thread, once others have stored it.
  void publish_all(Dht& dht, std::function<void()> stored);
  /// Called every update_period.
  void publish_due(Dht& dht);

private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace floret
