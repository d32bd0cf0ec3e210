#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace floret {

/// Blocks from `begin` up to, but without, `end`.
struct BlockRange {
  int begin = 0;
  int end = 0;

  /// "0:10". Refuses an empty range.
  static BlockRange parse(std::string_view text);

  int size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool contains(int block) const { return begin <= block && block < end; }
  bool contains(BlockRange other) const { return begin <= other.begin && other.end <= end; }
  BlockRange overlap(BlockRange other) const {
    const int first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  bool operator==(const BlockRange&) const = default;
};

std::string to_string(BlockRange range);
/// As "0:10, 20:30".
std::string to_string(const std::vector<BlockRange>& ranges);

/// The parts of `wanted` that none of `held` covers.
std::vector<BlockRange> uncovered(BlockRange wanted, std::vector<BlockRange> held);

}  // namespace floret
