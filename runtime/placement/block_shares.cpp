#include "runtime/placement/block_shares.hpp"

namespace floret {

BlockShares::BlockShares(std::span<const int> counts, int first_block) : first_block_(first_block) {
  for (int device = 0; const int count : counts) pattern_.insert(pattern_.end(), count, device++);
}

int BlockShares::device_of(int block) const {
  const auto period = std::ssize(pattern_);
  return period == 0 ? 0 : pattern_[((block - first_block_) % period + period) % period];
}

std::vector<DeviceRange> BlockShares::split(BlockRange blocks) const {
  std::vector<DeviceRange> ranges;
  for (int block = blocks.begin; block < blocks.end; ++block) {
    const int device = device_of(block);
    if (ranges.empty() || ranges.back().device != device)
      ranges.push_back({device, {block, block}});
    ++ranges.back().blocks.end;
  }
  return ranges;
}

}  // namespace floret
