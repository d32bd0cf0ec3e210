#pragma once

#include <algorithm>

namespace floret {

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::ranges::find(range, value) != range.end();
}

}  // namespace floret
