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

void RangeSet::remove(ByteRange range) {
  RangeSet rest;
  for (const ByteRange& held : ranges_) {
    rest.add({held.begin, std::min(held.end, range.begin)});
    rest.add({std::max(held.begin, range.end), held.end});
  }
  *this = std::move(rest);
}

std::uint64_t RangeSet::size() const {
  std::uint64_t bytes = 0;
  for (const ByteRange& range : ranges_) bytes += range.size();
  return bytes;
}

std::uint64_t RangeSet::size_within(ByteRange range) const {
  std::uint64_t bytes = range.size();
  for (const ByteRange& gap : gaps(range)) bytes -= gap.size();
  return bytes;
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
