#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/base/tensor.hpp"

namespace floret {

struct Float16 {
  static constexpr float largest = 65504;
  std::uint16_t bits;
};

struct BFloat16 {
  static constexpr float largest = 0x1.FEp127F;
  std::uint16_t bits;
};

/// Calls `action` with a value of the C++ type that `dtype` names.
template <class Action>
void with_element(DType dtype, Action action) {
  switch (dtype) {
    case DType::f32: action(float{}); break;
    case DType::f16: action(Float16{}); break;
    case DType::bf16: action(BFloat16{}); break;
    case DType::i64:
    case DType::boolean: refuse("expected floating-point numbers, not {}", name_of(dtype));
  }
}

template <class Element>
Element read_unaligned(const std::byte* elements, std::size_t index) {
  Element element;
  std::memcpy(&element, elements + index * sizeof(Element), sizeof(Element));
  return element;
}

inline float widen(float value) { return value; }

inline float widen(BFloat16 value) {
  return std::bit_cast<float>(std::uint32_t{value.bits} << 16U);
}

inline float widen(Float16 value) {
  const std::uint32_t sign = (value.bits & 0x8000U) << 16U;
  const std::uint32_t shifted = (value.bits & 0x7FFFU) << 13U;
  // The product moves the exponent to float32's bias, and normalises a subnormal.
  const auto finite = std::bit_cast<std::uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
  return std::bit_cast<float>(sign | finite | (shifted >= 0x0F800000U ? 0x7F800000U : 0));
}

/// Rounds to the nearest value, ties to even. What is too large becomes infinite.
template <class Element>
Element narrow(float value);

template <>
inline float narrow(float value) {
  return value;
}

template <>
inline BFloat16 narrow(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return {0x7FC0};
  return {static_cast<std::uint16_t>((bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U)};
}

template <>
inline Float16 narrow(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t size = bits & 0x7FFFFFFFU;
  std::uint32_t result = (size - (112U << 23U) + 0xFFFU + ((size >> 13U) & 1U)) >> 13U;
  if (size < (113U << 23U)) {
    // Floats just above one half are spaced as float16's subnormals are, so the sum rounds.
    result = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0xFFFFU;
  }
  if (size >= (143U << 23U)) result = size > 0x7F800000U ? 0x7E00U : 0x7C00U;
  return {static_cast<std::uint16_t>(((bits >> 16U) & 0x8000U) | result)};
}

}  // namespace floret
