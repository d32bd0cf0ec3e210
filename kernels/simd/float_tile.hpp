#pragma once

#include <array>

#include "kernels/simd/tiling.hpp"
#include "runtime/base/elements.hpp"

/// `Lanes` gives these templates a vector of floats, a fused multiply-add, and widening loads.
namespace floret::simd {

/// The sums of `Height` rows and `Panels` panels, which stay in registers.
template <class Lanes, class Element, int Height, int Panels>
class FloatTile {
public:
  static void multiply(const Product& product, Place place, Lookahead ahead) {
    const auto stride = static_cast<std::ptrdiff_t>(product.panel_stride / sizeof(Element));
    const Element* const weights =
        reinterpret_cast<const Element*>(product.panels) + place.panel * stride;
    const Rows output = product.output.from(place.row);
    const float* start = product.start;
    std::ptrdiff_t start_stride = product.start_stride;
    if (start) start += place.row * start_stride;
    for (std::ptrdiff_t k = 0; k < product.depth; k += run_depth) {
      FloatTile tile;
      tile.sum(product.input.from(place.row, k), weights + k * panel_width, stride * place.apart,
               product.depth - k < run_depth ? product.depth - k : run_depth, ahead);
      tile.store(start, start_stride, output, place);
      start = output.data;
      start_stride = output.stride;
    }
  }

private:
  using Vector = Lanes::Vector;
  static constexpr std::ptrdiff_t lanes = sizeof(Vector) / sizeof(float);
  static constexpr int per_panel = panel_width / lanes;
  static constexpr int width = Panels * per_panel;

  void sum(Rows input, const Element* weights, std::ptrdiff_t stride, std::ptrdiff_t depth,
           Lookahead& ahead) {
#pragma GCC unroll 2
    for (std::ptrdiff_t k = 0; k < depth; ++k, weights += panel_width) {
      std::array<Vector, width> loaded;
      for (int v = 0; v < width; ++v) {
        const Element* const from = weights + v / per_panel * stride + v % per_panel * lanes;
        if (v % per_panel == 0) ahead.ask(from);
        loaded[v] = Lanes::load(from);
      }
      ahead.advance(panel_width * sizeof(Element));
      for (int r = 0; r < Height; ++r) {
        const Vector x = Lanes::broadcast(input[r][k]);
        for (int v = 0; v < width; ++v)
          sums_[r][v] = Lanes::multiply_add(x, loaded[v], sums_[r][v]);
      }
    }
  }

  void store(const float* start, std::ptrdiff_t start_stride, Rows output, Place place) const {
    for (int r = 0; r < Height; ++r) {
      for (int v = 0; v < width; ++v) {
        const std::ptrdiff_t column = place.column(v, lanes);
        const Vector before = start ? Lanes::load(start + r * start_stride + column) : Vector{};
        Lanes::store(before + sums_[r][v], output[r] + column);
      }
    }
  }

  std::array<std::array<Vector, width>, Height> sums_{};
};

template <class Lanes, class Element>
struct FloatTiles {
  static constexpr int height = tile_rows;
  static constexpr int panels(int rows) { return Lanes::panels(rows); }

  template <int Height, int Panels>
  using Tile = FloatTile<Lanes, Element, Height, Panels>;
};

}  // namespace floret::simd
