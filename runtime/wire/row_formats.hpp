#pragma once

#include <cstddef>
#include <span>

#include "runtime/wire/encoding.hpp"

namespace floret {

/// One lossy layout of a row of at least one value. Any bytes of the right size can be read.
struct RowFormat {
  std::size_t (*size)(std::size_t width);
  void (*write)(std::span<const float> row, std::byte* out);
  void (*read)(const std::byte* in, std::span<float> row);
};

/// Of any encoding but none.
RowFormat row_format(Encoding encoding);

}  // namespace floret
