#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/simd/tiling.hpp"
#include "kernels/storage/groups.hpp"
#include "runtime/base/elements.hpp"

/// A `Dot` multiplies one kind of `Group` by integers of the type `Input`. It takes a line in
/// `parts`, each with 32 bits of input: `unpack` a part, `add_products` of it, and at last `total`.
namespace floret::simd {

/// One group's share of a row of input, as integers under one scale.
template <class Dot>
struct Rounded {
  using Input = Dot::Input;
  static constexpr int depth = Dot::Group::depth;

  /// A last group that is short is padded with zeros.
  static void round_row(const float* row, int width, float* rounded) {
    auto* group = reinterpret_cast<Rounded*>(rounded);
    for (; width >= depth; width -= depth, row += depth) group++->round(row);
    if (width == 0) return;
    std::array<float, depth> padded{};
    std::memcpy(padded.data(), row, width * sizeof(float));
    group->round(padded.data());
  }

  std::int32_t word(int index) const {
    return read_unaligned<std::int32_t>(reinterpret_cast<const std::byte*>(values.data()), index);
  }

  std::array<Input, depth> values;
  float scale;
  float minus_sum;

private:
  void round(const float* __restrict in) {
    constexpr float limit = sizeof(Input) == 1 ? 127 : 127 * 256;
    constexpr float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.

    // As integers, magnitudes keep their order, and a NaN is the largest: it reaches the scale.
    auto peak = std::bit_cast<std::int32_t>(0x1p-100F);
    for (int i = 0; i < depth; ++i) {
      const std::int32_t size = std::bit_cast<std::int32_t>(in[i]) & 0x7FFFFFFF;
      peak = size > peak ? size : peak;
    }
    scale = std::bit_cast<float>(peak) / limit;
    const float inverse = limit / std::bit_cast<float>(peak);

    std::array<Input, depth> plain{};
    for (int i = 0; i < depth; ++i) {
      plain[i] = static_cast<Input>(std::bit_cast<std::int32_t>(in[i] * inverse + rounder));
    }
    int sum = 0;
    for (const Input value : plain) sum += value;
    minus_sum = static_cast<float>(-sum);

    values = plain;
    if constexpr (sizeof(Input) == 2) {
      // Such a dot takes a lane's even bytes, and then its odd ones.
      for (int i = 0; i < depth; i += 4) {
        values[i] = plain[i];
        values[i + 1] = plain[i + 2];
        values[i + 2] = plain[i + 1];
        values[i + 3] = plain[i + 3];
      }
    }
  }
};

/// `Height` rows times `Panels` panels. A group is summed exactly, and then added as a float.
template <class Lanes, class Dot, int Height, int Panels>
class IntegerTile {
public:
  static void multiply(const Product& product, Place place, Lookahead ahead) {
    IntegerTile tile(product, place);
    const int groups = divide_up(product.depth, Group::depth);
    for (int group = 0; group < groups; ++group) {
      tile.add_scaled(tile.sum_group(ahead));
      for (auto& weights : tile.weights_) ++weights;
      for (auto& input : tile.inputs_) ++input;
    }
    const Rows output = product.output.from(place.row);
    for (int r = 0; r < Height; ++r) {
      for (int v = 0; v < width; ++v)
        Lanes::store(tile.totals_[r][v], output[r] + place.column(v, lanes));
    }
  }

private:
  using Group = Dot::Group;
  using Vector = Lanes::Vector;
  using Integers = decltype(Vector{} < Vector{});

  static constexpr std::ptrdiff_t lanes = sizeof(Vector) / sizeof(float);
  static constexpr int per_panel = panel_width / lanes;
  static constexpr int width = Panels * per_panel;
  static constexpr int lines = sizeof(Group::lines) / sizeof(Line);
  // GCC puts all the prefetches of unrolled code before its sums. With more than 16 in such a
  // burst, the processor waits for memory and then computes, instead of doing both at once.
  static constexpr int unrolled_lines = lines * Panels <= 16 ? lines : 16 / Panels;
  static_assert(lines % unrolled_lines == 0);

  template <class Element>
  using Grid = std::array<std::array<Element, width>, Height>;

  IntegerTile(const Product& product, Place place) {
    for (int p = 0; p < Panels; ++p) {
      weights_[p] = reinterpret_cast<const Group*>(
          product.panels + (place.panel + p * place.apart) * product.panel_stride);
    }
    for (int r = 0; r < Height; ++r) {
      inputs_[r] = reinterpret_cast<const Rounded<Dot>*>(product.input[place.row + r]);
      const std::ptrdiff_t first = (place.row + r) * product.start_stride;
      for (int v = 0; v < width; ++v) {
        totals_[r][v] =
            product.start ? Lanes::load(product.start + first + place.column(v, lanes)) : Vector{};
      }
    }
  }

  [[gnu::always_inline]] Grid<Integers> sum_group(Lookahead& ahead) const {
    Grid<Integers> sums{};
    for (const Group* weights : weights_) ahead.ask(weights);
    ahead.advance(sizeof(Group::scales));
#pragma GCC unroll 1
    for (int first = 0; first < lines; first += unrolled_lines) {
#pragma GCC unroll 16
      for (int line = 0; line < unrolled_lines; ++line) add_line(first + line, ahead, sums);
    }
    return sums;
  }

  [[gnu::always_inline]] void add_line(int line, Lookahead& ahead, Grid<Integers>& sums) const {
    for (const Group* weights : weights_) ahead.ask(&weights->lines[line]);
    ahead.advance(sizeof(Line));
#pragma GCC unroll 2
    for (int part = 0; part < Dot::parts; ++part) add_part(line, part, sums);
  }

  [[gnu::always_inline]] void add_part(int line, int part, Grid<Integers>& sums) const {
    std::array<Integers, width> codes;
#pragma GCC unroll 16
    for (int v = 0; v < width; ++v) {
      const auto* bytes = reinterpret_cast<const std::byte*>(&weights_[v / per_panel]->lines[line]);
      codes[v] = Dot::unpack(read_unaligned<Integers>(bytes, v % per_panel), part);
    }
#pragma GCC unroll 16
    for (int r = 0; r < Height; ++r) {
      const Integers input = Integers{} + inputs_[r]->word(line * Dot::parts + part);
#pragma GCC unroll 16
      for (int v = 0; v < width; ++v) sums[r][v] = Dot::add_products(sums[r][v], codes[v], input);
    }
  }

  [[gnu::always_inline]] void add_scaled(const Grid<Integers>& sums) {
#pragma GCC unroll 16
    for (int v = 0; v < width; ++v) {
      const Integers scales = Lanes::load(&weights_[v / per_panel]->scales[v % per_panel * lanes]);
      const auto steps = reinterpret_cast<Vector>(scale::step_bits(scales));
      const Vector zeros = zeros_of(scales);
#pragma GCC unroll 16
      for (int r = 0; r < Height; ++r) {
        const Vector sum = Lanes::multiply_add(zeros, Lanes::broadcast(inputs_[r]->minus_sum),
                                               floats(Dot::total(sums[r][v])));
        totals_[r][v] = Lanes::multiply_add(sum, steps * inputs_[r]->scale, totals_[r][v]);
      }
    }
  }

  static Vector zeros_of(Integers scales) {
    if constexpr (std::is_same_v<Group, Int4Group>) {
      return floats(scales & Group::zero_mask) * Group::zero_unit;
    } else {
      return Lanes::broadcast(Group::zero(0));
    }
  }

  static Vector floats(Integers integers) { return __builtin_convertvector(integers, Vector); }

  std::array<const Group*, Panels> weights_;
  std::array<const Rounded<Dot>*, Height> inputs_;
  Grid<Vector> totals_;
};

template <class Lanes, class Dot>
struct IntegerTiles {
  static constexpr int height = Dot::height;
  static constexpr int panels(int rows) { return Dot::panels(rows); }

  template <int Height, int Panels>
  using Tile = IntegerTile<Lanes, Dot, Height, Panels>;
};

/// For a processor whose `Lanes::dot` adds four products of bytes to each lane.
template <class Lanes>
struct NibbleDot {
  using Group = Int4Group;
  using Input = std::int8_t;
  using Integers = Lanes::Integers;

  static constexpr int parts = 2;
  static constexpr int height = Lanes::integer_rows;
  static constexpr int panels(int rows) { return Lanes::panels(rows); }

  static Integers unpack(Integers bytes, int part) { return (bytes >> (4 * part)) & 0x0F0F0F0F; }
  static Integers add_products(Integers sums, Integers codes, Integers input) {
    return Lanes::dot(sums, codes, input);
  }
  static Integers total(Integers sums) { return sums; }
};

}  // namespace floret::simd
