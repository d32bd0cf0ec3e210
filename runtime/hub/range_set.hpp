#pragma once

#include <vector>

#include "runtime/checkpoint/byte_range.hpp"

namespace floret {

/// A set of bytes, kept as the fewest ranges, in order.
class RangeSet {
public:
  void add(ByteRange range);

  const std::vector<ByteRange>& ranges() const { return ranges_; }
  /// The parts of `wanted` that are not in the set.
  std::vector<ByteRange> gaps(ByteRange wanted) const;

private:
  std::vector<ByteRange> ranges_;
};

}  // namespace floret
