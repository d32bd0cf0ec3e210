#pragma once

#include <map>
#include <span>

#include "runtime/cluster/cluster_file.hpp"

// Which nodes a cluster should have, as a function of its file and of what its agents say.
namespace floret {

/// An agent that answers.
struct Machine {
  AgentEntry entry;
  AgentReport report;
  std::map<std::string, Survey> surveys;  ///< Of each service that it can host.

  /// For all of its nodes there: max_memory, or else most of what would be free without them.
  std::uint64_t budget(const Gpus& gpus = {}) const;
  /// What its present nodes may come to there.
  std::uint64_t promised(const Gpus& gpus = {}) const;
  const Survey* survey_of(const std::string& service) const;
};

struct Seat {
  Address agent;
  NodeOrder order;

  bool is_taken_by(const Machine& machine, const NodeReport& node) const;
};

struct Plan {
  std::vector<Seat> seats;
  /// What could not be placed, and what that would take.
  std::vector<std::string> shortfalls;
  int unserved_models = 0;
};

/// A peer on every machine, the file's own nodes, what is running and still of use, and then each
/// model's gaps on the fastest machines with room. Running blocks move only if that serves more
/// models, or is the one way to fit everything. Running experts never do, and in a running cluster
/// no new ones start while an agent is away, which may have trained them.
Plan plan_cluster(const ClusterFile& cluster, std::span<const Machine> machines);

/// What a network leg and a node's actors add to a token, on a local network.
constexpr double seconds_per_hop = 0.5e-3;

}  // namespace floret
