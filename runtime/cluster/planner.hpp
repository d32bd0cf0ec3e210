#pragma once

#include <span>

#include "runtime/cluster/machine.hpp"

// Which nodes a cluster should have, as a function of its file and of what its agents say.
namespace floret {

struct Plan {
  std::vector<Seat> seats;
  /// What could not be placed, and what that would take.
  std::vector<std::string> shortfalls;
  int unserved_models = 0;
};

/// A peer on every machine, the file's own nodes, what is running and still of use, and then each
/// model's gaps on the fastest machines with room. Running blocks move only if that serves more
/// models, or is the one way to fit everything. Experts never leave the machine where they run
/// or have checkpoints, and no new ones start while an agent is away, which may have trained them.
Plan plan_cluster(const ClusterFile& cluster, std::span<const Machine> machines);

/// What a network leg and a node's actors add to a token, on a local network.
constexpr double seconds_per_hop = 0.5e-3;

}  // namespace floret
