#pragma once

#include <cstddef>

#include "runtime/base/rounding.hpp"
#include "runtime/base/tensor.hpp"

namespace floret {

/// Weights, keys and values all lie in panels: [depth][panel_width] elements, of which each column
/// is summed into one output. So a sum runs down a vector lane, and never across lanes.
constexpr int panel_width = 16;

/// A view of rows of floats.
struct Rows {
  float* data = nullptr;
  std::ptrdiff_t stride = 0;

  float* operator[](std::ptrdiff_t row) const { return data + row * stride; }
  /// The view whose first element is this one's [row][column].
  Rows from(std::ptrdiff_t row, std::ptrdiff_t column = 0) const {
    return {(*this)[row] + column, stride};
  }
};

/// Of a float32 matrix.
inline Rows rows_of(const Tensor& matrix) { return {matrix.floats().data(), matrix.size(1)}; }

}  // namespace floret
