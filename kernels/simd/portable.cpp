// The compiler's own 128-bit vectors, which become SSE2 on x86-64 and NEON on AArch64.
#include <cstdint>
#include <cstring>

#include "kernels/simd/multiply.hpp"
#include "kernels/simd/row_loops.hpp"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace floret {
namespace {

struct Portable {
  using Vector = float __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Halves = std::uint16_t __attribute__((vector_size(8)));

  static Vector broadcast(float value) { return Vector{value, value, value, value}; }
  static void store(Vector vector, float* to) { std::memcpy(to, &vector, sizeof vector); }

  static Vector load(const float* from) { return read<Vector>(from); }
  static Vector load(const BFloat16* from) {
    return reinterpret_cast<Vector>(__builtin_convertvector(read<Halves>(from), Words) << 16U);
  }

#ifdef __aarch64__
  // Its arithmetic differs from x86-64's, so it goes by another name.
  static constexpr const char* name = "neon";

  static Vector multiply_add(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
  static Vector load(const Float16* from) { return vcvt_f32_f16(read<float16x4_t>(from)); }
#else
  static constexpr const char* name = "portable";

  static Vector multiply_add(Vector a, Vector b, Vector c) { return a * b + c; }
  /// As widen() does it.
  static Vector load(const Float16* from) {
    const Words bits = __builtin_convertvector(read<Halves>(from), Words);
    const Words shifted = (bits & 0x7FFFU) << 13U;
    const auto finite = reinterpret_cast<Words>(reinterpret_cast<Vector>(shifted) * 0x1p112F);
    const Words special = reinterpret_cast<Words>(shifted >= 0x0F800000U) & 0x7F800000U;
    return reinterpret_cast<Vector>(((bits & 0x8000U) << 16U) | finite | special);
  }
#endif

  template <class Result>
  static Result read(const void* from) {
    return read_unaligned<Result>(static_cast<const std::byte*>(from), 0);
  }
};

using Loops = simd::RowLoops<Portable>;

}  // namespace

constinit const InstructionSet portable_set{Portable::name, simd::multiply<Portable>,
                                            Loops::normalize, Loops::activate, Loops::exponentiate};

}  // namespace floret
