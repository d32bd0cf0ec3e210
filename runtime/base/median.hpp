#pragma once

#include <algorithm>
#include <vector>

namespace floret {

/// Of one value or more.
template <class Range>
auto median(const Range& values) {
  std::vector sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

}  // namespace floret
