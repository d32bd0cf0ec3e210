#pragma once

#include <optional>
#include <span>

#include "runtime/wire/record.hpp"

// Where a node should be, as functions of what the swarm's records say. `self` has a model and a
// capacity; `swarm` may hold any records, its own included.
namespace floret {

/// The range that helps most: the one whose weakest blocks are weakest. Nodes that are choosing at
/// the same moment go in order of id, so all of them foresee the same outcome. `previous` is kept
/// if there would be no reason to move from it.
BlockRange choose_range(std::span<const NodeRecord> swarm, const NodeRecord& self,
                        BlockRange previous = {});

/// A range that closes a gap, makes room for closing one, or clearly raises throughput. Each such
/// move improves a measure that only rises, so moves cannot go round in circles.
std::optional<BlockRange> better_range(std::span<const NodeRecord> swarm, const NodeRecord& self);

/// Whether a range that better_range gave a moment ago is still worth the move. It need not be the
/// best any more: in a large swarm that changes faster than a claim can spread.
bool is_still_better(std::span<const NodeRecord> swarm, const NodeRecord& self, BlockRange target);

/// Whether nodes that are online, and are staying there, serve all that `self` would give up.
bool can_move(std::span<const NodeRecord> swarm, const NodeRecord& self, BlockRange target);

}  // namespace floret
