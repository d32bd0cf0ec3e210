#pragma once

#include "kernels/simd/instruction_set.hpp"

/// Covers a product with tiles, whose sums stay in registers. `Tiles` says how high one may be and
/// how many panels go with a height, and its `Tile<Height, Panels>` multiplies.
namespace floret::simd {

/// Asks for the memory that lies some way past what is being read.
struct Lookahead {
  std::ptrdiff_t distance;
  std::ptrdiff_t lag = 0;  ///< What the distance loses with each 64 bytes read.

  void ask(const void* reading) const {
    __builtin_prefetch(static_cast<const char*>(reading) + distance);
  }
  void advance(std::ptrdiff_t bytes) { distance -= lag * bytes / 64; }
};

/// Where a tile lies in its product.
struct Place {
  std::ptrdiff_t row;
  std::ptrdiff_t panel;
  std::ptrdiff_t apart;  ///< From one of its panels to the next.

  /// Where its `vector`th vector of `lanes` floats begins in a row of the output.
  std::ptrdiff_t column(int vector, std::ptrdiff_t lanes) const {
    const std::ptrdiff_t per_panel = panel_width / lanes;
    return (panel + vector / per_panel * apart) * panel_width + vector % per_panel * lanes;
  }
};

/// A tile's panels lie far apart, and the next tile takes the one after each. So memory is read
/// in a few long streams, and what is asked for ahead of one panel is the next tile's.
template <class Tiles, int Height, int Panels = Tiles::panels(Height)>
void multiply_band(const Product& product, int row, int begin, int end, Lookahead ahead) {
  const int apart = (end - begin) / Panels;
  for (int panel = begin; panel < begin + apart; ++panel) {
    Tiles::template Tile<Height, Panels>::multiply(product, {row, panel, apart}, ahead);
  }
  if constexpr (Panels > 1) {
    multiply_band<Tiles, Height, Panels / 2>(product, row, begin + apart * Panels, end, ahead);
  }
}

template <class Tiles, int Height = Tiles::height>
void multiply_rows(const Product& product, int row, int count, int begin, int end,
                   Lookahead ahead) {
  if (count == Height) {
    multiply_band<Tiles, Height>(product, row, begin, end, ahead);
  } else if constexpr (Height > 1) {
    multiply_rows<Tiles, Height - 1>(product, row, count, begin, end, ahead);
  }
}

template <class Tiles>
void multiply(const Product& product) {
  const int bands = divide_up(product.rows, Tiles::height);
  // If the first of a few bands did all the waiting for memory, the others would leave it idle. So
  // they go through a strip of panels together, and each asks for its share of the next strip.
  const bool in_strips = product.streams && bands > 1;
  const int strip = in_strips ? Tiles::panels(Tiles::height) : product.panel_count;
  const auto stride = static_cast<std::ptrdiff_t>(product.panel_stride);
  for (int begin = 0; begin < product.panel_count; begin += strip) {
    const int end = begin + strip < product.panel_count ? begin + strip : product.panel_count;
    for (int band = 0, row = 0; band < bands; ++band) {
      // Bands of even height: eight rows go faster as four and four than as six and two.
      const int count = divide_up(product.rows - row, bands - band);
      const Lookahead share{stride * strip + stride * band / bands, 64 - divide_up(64, bands)};
      multiply_rows<Tiles>(product, row, count, begin, end,
                           in_strips ? share : Lookahead{product.prefetch});
      row += count;
    }
  }
}

}  // namespace floret::simd
