#include "runtime/hub/range_set.hpp"

#include <algorithm>

namespace floret {

void RangeSet::add(ByteRange range) {
  if (range.begin >= range.end) return;
  const auto first = std::ranges::lower_bound(ranges_, range.begin, {}, &ByteRange::end);
  const auto last = std::ranges::upper_bound(ranges_, range.end, {}, &ByteRange::begin);
  if (first != last) {
    range = {std::min(range.begin, first->begin), std::max(range.end, std::prev(last)->end)};
  }
  ranges_.insert(ranges_.erase(first, last), range);
}

std::vector<ByteRange> RangeSet::gaps(ByteRange wanted) const {
  std::vector<ByteRange> gaps;
  for (const ByteRange& held : ranges_) {
    if (held.begin >= wanted.end) break;
    if (held.begin > wanted.begin) gaps.push_back({wanted.begin, held.begin});
    wanted.begin = std::max(wanted.begin, held.end);
  }
  if (wanted.begin < wanted.end) gaps.push_back(wanted);
  return gaps;
}

}  // namespace floret
