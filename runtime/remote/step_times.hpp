#pragma once

#include <span>
#include <vector>

#include "runtime/base/units.hpp"

namespace floret {

/// Where a step's time goes.
struct StepTimes {
  /// For each leg, from the step's arrival at the node to its output, by the node's own clock.
  std::vector<Duration> nodes;
  /// The rest of the round, by the client's.
  Duration network{};
};

/// A running mean over one route's recent steps. Prompts count only until decoding has begun.
class RecentSteps {
public:
  void note(std::span<const Duration> nodes, Duration round, bool is_decode);
  /// With no nodes before the first step.
  const StepTimes& mean() const { return mean_; }

private:
  StepTimes mean_;
  int steps_ = 0;
  bool is_decoding_ = false;
};

}  // namespace floret
