#pragma once

#include <compare>
#include <stop_token>
#include <vector>

#include "runtime/base/units.hpp"
#include "runtime/cache/cache_ledger.hpp"
#include "runtime/scheduling/completion.hpp"

namespace floret {

constexpr int inference_priority = 1;
constexpr int training_priority = 2;

/// The lowest runs first.
struct Rank {
  int priority = 0;
  Time arrival;

  auto operator<=>(const Rank&) const = default;
};

enum class Pass { step, forward, backward };

/// One caller's tokens through some blocks: what the device does without a pause.
struct Task {
  Rank rank;
  Pass pass = Pass::step;
  BlockRange blocks;
  Tensor input;

  // A step's rows, in a session's cache.
  CacheId cache = 0;
  std::vector<StepRow> rows;
  std::vector<int> reorder;

  // A forward or backward pass's rows.
  std::vector<int> lengths;
  Tensor output_gradient;

  std::stop_token cancelled;
  Completion done;

  int tokens() const { return static_cast<int>(input.size(0)); }
  bool is_decode() const { return pass == Pass::step && tokens() == std::ssize(rows); }
};

/// Tasks of one pass over the same blocks, most urgent first. Never empty.
using Batch = std::vector<Task>;

}  // namespace floret
