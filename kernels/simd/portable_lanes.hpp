#pragma once

#include <cstdint>
#include <cstring>

#include "runtime/base/elements.hpp"

namespace floret::simd {

/// The compiler's own 128-bit vectors, which any processor runs.
struct PortableLanes {
  using Vector = float __attribute__((vector_size(16)));
  using Integers = std::int32_t __attribute__((vector_size(16)));
  using Shorts = std::int16_t __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));

  static constexpr int integer_rows = 3;
  static constexpr int panels(int rows) { return rows < 3 ? 4 / rows : 1; }

  static Vector broadcast(float value) { return Vector{value, value, value, value}; }
  static Vector multiply_add(Vector a, Vector b, Vector c) { return a * b + c; }
  static void store(Vector vector, float* to) { std::memcpy(to, &vector, sizeof vector); }

  static Vector load(const float* from) { return read<Vector>(from); }
  static Vector load(const BFloat16* from) { return reinterpret_cast<Vector>(words(from) << 16U); }
  static Integers load(const std::uint16_t* from) {
    return reinterpret_cast<Integers>(words(from));
  }
  /// As widen() does it.
  static Vector load(const Float16* from) {
    const Words bits = words(from);
    const Words shifted = (bits & 0x7FFFU) << 13U;
    const auto finite = reinterpret_cast<Words>(reinterpret_cast<Vector>(shifted) * 0x1p112F);
    const Words special = reinterpret_cast<Words>(shifted >= 0x0F800000U) & 0x7F800000U;
    return reinterpret_cast<Vector>(((bits & 0x8000U) << 16U) | finite | special);
  }

  static Integers dot(Integers sums, Integers codes, Integers input) {
    const auto a = reinterpret_cast<Shorts>(codes);
    const auto b = reinterpret_cast<Shorts>(input);
    return sums + add_halves((a & 255) * (b << 8 >> 8)) + add_halves((a >> 8 & 255) * (b >> 8));
  }

  static Integers add_halves(Shorts products) {
    const auto pairs = reinterpret_cast<Integers>(products);
    return (pairs << 16 >> 16) + (pairs >> 16);
  }

  template <class Result>
  static Result read(const void* from) {
    return read_unaligned<Result>(static_cast<const std::byte*>(from), 0);
  }

  static Words words(const void* from) {
    using Halves = std::uint16_t __attribute__((vector_size(8)));
    return __builtin_convertvector(read<Halves>(from), Words);
  }
};

}  // namespace floret::simd
