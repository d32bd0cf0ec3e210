#pragma once

#include <set>

#include "runtime/cluster/fleet.hpp"
#include "runtime/cluster/node_news.hpp"
#include "runtime/cluster/rollout.hpp"

namespace floret {

/// Brings a fleet's nodes to a plan, and keeps them there.
class Steward {
public:
  Steward(const ClusterFile& cluster, Fleet& fleet, Plan plan);

  /// Returns when nothing is left that it may do. It plans again whenever an agent comes or goes.
  void settle();
  /// Returns once an agent has come or gone. Throws if another operator changes the nodes, which
  /// this one would otherwise change back.
  void await_change();
  /// What keeps the cluster from being as its file says.
  std::vector<std::string> troubles() const;
  bool serves_every_model() const;

private:
  void plan_again();
  void take(const Steps& steps);
  void start(Seat seat);
  std::set<std::pair<Address, std::string>> node_names() const;

  const ClusterFile& cluster_;
  Fleet& fleet_;
  Plan plan_;
  bool is_watching_ = false;
  NodeNews news_;
};

/// Drains and stops every node, and waits for that.
void stop_all_nodes(Fleet& fleet);

}  // namespace floret
