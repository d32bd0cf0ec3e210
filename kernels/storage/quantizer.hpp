#pragma once

#include "kernels/storage/groups.hpp"

namespace floret {

template <class Group>
using GroupWeights = std::array<float, Group::depth>;

/// Fills one column of a zeroed group, with the same result on every machine. False if a weight is
/// too large, or is not a number.
[[nodiscard]] bool quantize(const GroupWeights<Int8Group>& weights, int column, Int8Group& group);
[[nodiscard]] bool quantize(const GroupWeights<Int4Group>& weights, int column, Int4Group& group);

}  // namespace floret
