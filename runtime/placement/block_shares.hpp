#pragma once

#include <span>
#include <vector>

#include "runtime/model/block_range.hpp"

namespace floret {

/// Consecutive blocks on one of a node's devices.
struct DeviceRange {
  int device = 0;
  BlockRange blocks;

  bool operator==(const DeviceRange&) const = default;
};

/// Which of a node's devices holds each block. The pattern of its first range repeats through the
/// model. So any range of that size gives each device its share, and a block never changes device:
/// its sessions and its packed adapters stay good through a move.
class BlockShares {
public:
  /// All on the first device.
  BlockShares() = default;
  /// From `first_block` on, so many for each device in turn.
  BlockShares(std::span<const int> counts, int first_block);

  int device_of(int block) const;
  /// In the order of the blocks. After a move, the first device may also be the last.
  std::vector<DeviceRange> split(BlockRange blocks) const;

private:
  std::vector<int> pattern_;
  int first_block_ = 0;
};

}  // namespace floret
