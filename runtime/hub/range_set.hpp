#pragma once

#include <vector>

#include "runtime/checkpoint/byte_range.hpp"

namespace floret {

/// A set of bytes, kept as the fewest ranges, in order.
class RangeSet {
public:
  RangeSet() = default;
  explicit RangeSet(ByteRange range) { add(range); }

  void add(ByteRange range);
  void remove(ByteRange range);

  const std::vector<ByteRange>& ranges() const { return ranges_; }
  std::uint64_t size() const;
  std::uint64_t size_within(ByteRange range) const;
  /// The parts of `wanted` that are not in the set.
  std::vector<ByteRange> gaps(ByteRange wanted) const;

private:
  std::vector<ByteRange> ranges_;
};

}  // namespace floret
