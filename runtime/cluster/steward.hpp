#pragma once

#include "runtime/cluster/fleet.hpp"
#include "runtime/cluster/node_news.hpp"
#include "runtime/cluster/rollout.hpp"

namespace floret {

/// Brings a fleet's nodes to a plan, and keeps them there. It plans again whenever an agent comes
/// or goes. It throws if another operator changes the nodes, rather than change them back.
class Steward {
public:
  Steward(const ClusterFile& cluster, Fleet& fleet, Plan plan);

  /// Returns when nothing is left that it may do. Fails once no node has got further for `timeout`.
  void settle(Duration timeout);
  /// Returns once an agent has come or gone, or a node has failed or recovered.
  void await_change();
  /// What keeps the cluster from being as its file says.
  std::vector<std::string> troubles() const;
  std::vector<std::string> unserved_models() const;

private:
  /// Of the nodes that are not stopping, by agent and name.
  using Conditions = std::map<std::pair<Address, std::string>, Condition>;

  bool look();
  bool take(const Steps& steps);
  bool start(Seat seat);
  Conditions conditions() const;

  const ClusterFile& cluster_;
  Fleet& fleet_;
  Plan plan_;
  bool is_watching_ = false;
  NodeNews news_;
};

/// Drains and stops every node, and waits for that as `settle` does.
void stop_all_nodes(Fleet& fleet, Duration timeout);

}  // namespace floret
