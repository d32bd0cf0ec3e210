#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/storage/panels.hpp"

/// A quantized panel is a row of groups. In each column of a group, weight = (code - zero) × step.
namespace floret {

/// A step is the middle of a float: five bits of exponent, from 2^-24, and eleven of fraction.
/// These take one number or a vector of them.
namespace scale {

constexpr std::uint32_t least_step = (127U - 24U) << 23U;
constexpr unsigned dropped_bits = 12;

template <class Words>
constexpr Words step_bits(Words scale) {
  return (scale << dropped_bits) + least_step;
}

}  // namespace scale

/// Four bytes of each column, which is what one lane of an integer dot product takes.
using Line = std::array<std::array<std::uint8_t, 4>, panel_width>;

/// 8.25 bits a weight. A line holds four inputs.
struct Int8Group {
  static constexpr int depth = 64;
  static constexpr int largest_code = 255;

  static constexpr float zero(std::uint32_t /*scale*/) { return 128; }

  int code(int input, int column) const { return lines[input / 4][column][input % 4]; }
  void set_code(int input, int column, int code) {
    lines[input / 4][column][input % 4] = static_cast<std::uint8_t>(code);
  }

  std::array<std::uint16_t, panel_width> scales;
  std::array<Line, depth / 4> lines;
};

/// 4.5 bits a weight. A line holds four inputs in its low nibbles, and the next four in its high.
struct Int4Group {
  static constexpr int depth = 32;
  static constexpr int largest_code = 15;

  /// The last six bits of a scale barely move its step, so they also give the zero, in quarters.
  static constexpr std::uint32_t zero_mask = 63;
  static constexpr float zero_unit = 0.25F;

  static constexpr float zero(std::uint32_t scale) {
    return static_cast<float>(scale & zero_mask) * zero_unit;
  }

  int code(int input, int column) const {
    return (lines[input / 8][column][input % 4] >> (input & 4)) & 15;
  }
  /// Once for each weight, on zeroed memory.
  void set_code(int input, int column, int code) {
    lines[input / 8][column][input % 4] |= static_cast<std::uint8_t>(code << (input & 4));
  }

  std::array<std::uint16_t, panel_width> scales;
  std::array<Line, depth / 8> lines;
};

inline float step_of(std::uint32_t scale) { return std::bit_cast<float>(scale::step_bits(scale)); }

template <class Group>
float weight_of(const Group& group, int input, int column) {
  const std::uint32_t scale = group.scales[column];
  return (static_cast<float>(group.code(input, column)) - Group::zero(scale)) * step_of(scale);
}

}  // namespace floret
