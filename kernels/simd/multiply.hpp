#pragma once

#include <array>
#include <cstring>

#include "kernels/simd/instruction_set.hpp"
#include "runtime/base/elements.hpp"

/// `Lanes` gives these templates a vector of floats, a fused multiply-add, and widening loads.
namespace floret::simd {

/// The sums of `Height` rows and `Panels` panels, which stay in registers.
template <class Lanes, class Element, int Height, int Panels>
class Tile {
public:
  static void multiply(const Product& product, std::ptrdiff_t row, std::ptrdiff_t panel) {
    const auto stride = static_cast<std::ptrdiff_t>(product.panel_stride / sizeof(Element));
    const Element* const weights =
        reinterpret_cast<const Element*>(product.panels) + panel * stride;
    const Rows output = product.output.from(row, panel * panel_width);
    const float* start = product.start;
    std::ptrdiff_t start_stride = product.start_stride;
    if (start) start += row * start_stride + panel * panel_width;
    for (std::ptrdiff_t k = 0; k < product.depth; k += run_depth) {
      Tile tile;
      tile.sum(product.input.from(row, k), weights + k * panel_width, stride,
               product.depth - k < run_depth ? product.depth - k : run_depth, product.prefetch);
      tile.store(start, start_stride, output);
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
           std::ptrdiff_t prefetch) {
#pragma GCC unroll 2
    for (std::ptrdiff_t k = 0; k < depth; ++k, weights += panel_width) {
      std::array<Vector, width> loaded;
      for (int v = 0; v < width; ++v) {
        const Element* const from = weights + v / per_panel * stride + v % per_panel * lanes;
        if (v % per_panel == 0) __builtin_prefetch(reinterpret_cast<const char*>(from) + prefetch);
        loaded[v] = Lanes::load(from);
      }
      for (int r = 0; r < Height; ++r) {
        const Vector x = Lanes::broadcast(input[r][k]);
        for (int v = 0; v < width; ++v)
          sums_[r][v] = Lanes::multiply_add(x, loaded[v], sums_[r][v]);
      }
    }
  }

  void store(const float* start, std::ptrdiff_t start_stride, Rows output) const {
    for (int r = 0; r < Height; ++r) {
      for (int v = 0; v < width; ++v) {
        const Vector before = start ? Lanes::load(start + r * start_stride + v * lanes) : Vector{};
        Lanes::store(before + sums_[r][v], output[r] + v * lanes);
      }
    }
  }

  std::array<std::array<Vector, width>, Height> sums_{};
};

/// A low tile takes several panels, to have enough independent sums in flight.
template <class Lanes, class Element, int Height, int Panels = (Height < 3 ? 4 / Height : 1)>
void multiply_band(const Product& product, int row, int panel = 0) {
  for (; panel + Panels <= product.panel_count; panel += Panels) {
    Tile<Lanes, Element, Height, Panels>::multiply(product, row, panel);
  }
  if constexpr (Panels > 1) multiply_band<Lanes, Element, Height, Panels / 2>(product, row, panel);
}

template <class Lanes, class Element, int Height = tile_rows>
void multiply_rows(const Product& product, int row, int count) {
  if (count == Height) {
    multiply_band<Lanes, Element, Height>(product, row);
  } else if constexpr (Height > 1) {
    multiply_rows<Lanes, Element, Height - 1>(product, row, count);
  }
}

template <class Lanes>
void multiply(const Product& product) {
  with_element(product.dtype, [&]<class Element>(Element) {
    // Bands of even height: eight rows go faster as four and four than as six and two.
    int row = 0;
    for (int bands = divide_up(product.rows, tile_rows); bands > 0; --bands) {
      const int count = divide_up(product.rows - row, bands);
      multiply_rows<Lanes, Element>(product, row, count);
      row += count;
    }
  });
}

}  // namespace floret::simd
