#pragma once

#include "kernels/simd/instruction_set.hpp"

/// Covers a product with tiles, whose sums stay in registers. `Tiles` says how high one may be and
/// how many panels go with a height, and its `Tile<Height, Panels>` multiplies.
namespace floret::simd {

template <class Tiles, int Height, int Panels = Tiles::panels(Height)>
void multiply_band(const Product& product, int row, int panel = 0) {
  for (; panel + Panels <= product.panel_count; panel += Panels) {
    Tiles::template Tile<Height, Panels>::multiply(product, row, panel);
  }
  if constexpr (Panels > 1) multiply_band<Tiles, Height, Panels / 2>(product, row, panel);
}

template <class Tiles, int Height = Tiles::height>
void multiply_rows(const Product& product, int row, int count) {
  if (count == Height) {
    multiply_band<Tiles, Height>(product, row);
  } else if constexpr (Height > 1) {
    multiply_rows<Tiles, Height - 1>(product, row, count);
  }
}

template <class Tiles>
void multiply(const Product& product) {
  // Bands of even height: eight rows go faster as four and four than as six and two.
  int row = 0;
  for (int bands = divide_up(product.rows, Tiles::height); bands > 0; --bands) {
    const int count = divide_up(product.rows - row, bands);
    multiply_rows<Tiles>(product, row, count);
    row += count;
  }
}

}  // namespace floret::simd
