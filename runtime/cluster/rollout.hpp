#pragma once

#include <set>

#include "runtime/cluster/planner.hpp"

// How a cluster gets from the nodes that it has to those of a plan.
namespace floret {

struct Difference {
  std::vector<Seat> kept;
  std::vector<Seat> missing;
  std::vector<Seat> obsolete;
};

Difference compare(const Plan& plan, std::span<const Machine> machines);

/// Whether ready nodes make a route, which must keep to one version of the model and one weight
/// type.
bool is_served(const std::string& model, std::span<const Machine> machines,
               const std::set<const NodeReport*>& without = {});

struct Steps {
  std::vector<Seat> start;
  std::vector<Seat> stop;
  bool drops_coverage = false;
  /// Nothing is under way, and nothing is left that may be done.
  bool is_settled = false;
};

/// New nodes start as soon as there is room. Old ones stop only once all of those are ready, and
/// while others serve their blocks, unless there is no other way to make room. A plan that falls
/// short, or whose nodes fail, may itself be at fault: it takes nothing out of service.
Steps next_steps(const Plan& plan, std::span<const Machine> machines);

}  // namespace floret
