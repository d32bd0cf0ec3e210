#include "runtime/remote/step_times.hpp"

#include <algorithm>

namespace floret {
namespace {

// The newest step never weighs less than one in this many.
constexpr int steps_remembered = 16;

}  // namespace

void RecentSteps::note(std::span<const Duration> nodes, Duration round, bool is_decode) {
  if (is_decoding_ && !is_decode) return;
  steps_ = is_decode == is_decoding_ ? std::min(steps_ + 1, steps_remembered) : 1;
  is_decoding_ = is_decode;
  mean_.nodes.resize(nodes.size());
  Duration rest = round;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    // No node can have had the step for longer than the round, whatever it says.
    const Duration taken = std::min(nodes[i], rest);
    mean_.nodes[i] += (taken - mean_.nodes[i]) / steps_;
    rest -= taken;
  }
  mean_.network += (rest - mean_.network) / steps_;
}

}  // namespace floret
