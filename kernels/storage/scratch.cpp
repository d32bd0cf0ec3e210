#include "kernels/storage/scratch.hpp"

#include <algorithm>

#include "kernels/storage/mapping.hpp"

namespace floret {

constexpr std::size_t least_capacity = 32U << 20U;

Rows Scratch::take(int rows, int width) {
  // An odd number of cache lines keeps the rows of a tile out of each other's cache sets.
  const auto lines = static_cast<std::size_t>(divide_up(width, panel_width)) | 1U;
  const std::size_t stride = lines * panel_width;
  const std::size_t bytes = stride * rows * sizeof(float);
  if (regions_.empty() || used_ + bytes > capacity_) {
    const std::size_t capacity = std::max(least_capacity, 2 * (capacity_ + bytes));
    regions_.push_back(reserve_memory(capacity, PageSize::huge));
    capacity_ = capacity;
    used_ = 0;
  }
  std::byte* const start = regions_.back().get() + used_;
  used_ += bytes;
  return {reinterpret_cast<float*>(start), static_cast<std::ptrdiff_t>(stride)};
}

void Scratch::reset() {
  if (regions_.size() > 1) regions_.erase(regions_.begin(), regions_.end() - 1);
  used_ = 0;
}

}  // namespace floret
