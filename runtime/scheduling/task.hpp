#pragma once

#include <compare>
#include <stop_token>
#include <vector>

#include "runtime/base/units.hpp"
#include "runtime/cache/cache_ledger.hpp"
#include "runtime/experts/expert_uid.hpp"
#include "runtime/net/keys.hpp"
#include "runtime/scheduling/completion.hpp"

namespace floret {

constexpr int inference_priority = 1;
// A backward pass frees what its forward pass left behind.
constexpr int backward_priority = 2;
constexpr int forward_priority = 3;

/// The lowest runs first.
struct Rank {
  int priority = 0;
  Time arrival;

  auto operator<=>(const Rank&) const = default;
};

enum class Pass { step, forward, backward };

/// A node has one pool of the first kind, and one of the others for each block or expert.
enum class PoolKind { inference, forward, backward, expert_forward, expert_backward };
constexpr std::size_t pool_kinds = 5;

/// Whether a step counts as decoding: a token for each row, or a draft with the token before it.
inline bool is_short(std::span<const StepRow> step) {
  constexpr std::int64_t longest_draft = 16;
  std::int64_t tokens = 0;
  for (const StepRow& row : step) tokens += row.count;
  return tokens <= std::ssize(step) + longest_draft;
}

/// One caller's tokens through some blocks, or its rows through an expert. A prompt's outcome may
/// be for its first tokens only.
struct Task {
  Rank rank;
  Pass pass = Pass::step;
  BlockRange blocks;
  Tensor input;
  BlockAdapters adapters;

  // A step's rows, in a session's cache.
  CacheId cache = 0;
  std::vector<StepRow> rows;
  std::vector<int> reorder;
  Key prefix_root{};       ///< Only sessions with the same one share pages.
  int route_nodes = 1;     ///< About how many its route has, with each device here as one.
  bool is_onward = false;  ///< Its tokens come from another device here, which has counted them.
  bool is_prompt = false;  ///< All or the rest of a step that is not short.
  int slice = 0;           ///< How many of a prompt's tokens its pass may compute.

  // A forward or backward pass's rows.
  std::vector<int> lengths;
  Tensor output_gradient;
  Tensor adapter_gradient;  ///< Which the backward pass fills.

  // Instead of blocks.
  std::optional<ExpertUid> expert;
  Tensors further_inputs;

  PeerId owner{};
  std::stop_token cancelled;
  Completion done;
  Time submitted;  ///< A request's later tasks keep its rank, but not this.

  int tokens() const { return static_cast<int>(input.size(0)); }
  bool is_decode() const { return pass == Pass::step && !is_prompt; }
  PoolKind pool_kind() const {
    if (pass == Pass::step) return PoolKind::inference;
    if (pass == Pass::forward) return expert ? PoolKind::expert_forward : PoolKind::forward;
    return expert ? PoolKind::expert_backward : PoolKind::backward;
  }
  /// The room that it needs in a batch.
  int least_tokens() const { return is_prompt ? 1 : tokens(); }
};

/// Tasks of one pass over the same blocks, most urgent first. Never empty.
using Batch = std::vector<Task>;

}  // namespace floret
