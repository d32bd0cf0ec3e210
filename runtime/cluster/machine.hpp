#pragma once

#include <map>

#include "runtime/cluster/cluster_file.hpp"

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

/// A node's place in a plan.
struct Seat {
  Address agent;
  NodeOrder order;

  bool is_taken_by(const Machine& machine, const NodeReport& node) const;
};

/// A first failure may be no more than a race for a port, so the second try is waited for too.
bool is_coming_up(const NodeReport& node);

}  // namespace floret
