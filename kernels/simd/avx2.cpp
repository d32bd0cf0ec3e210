// Compiled with AVX2, FMA and F16C, so nothing here may run before the processor is checked.
#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/simd/make_set.hpp"

namespace floret {
namespace {

using Integers = std::int32_t __attribute__((vector_size(32)));

__m256i raw(Integers integers) { return reinterpret_cast<__m256i>(integers); }
Integers integers(__m256i raw) { return reinterpret_cast<Integers>(raw); }

/// The compiler may add integers in any order, and the one it likes overflows the registers.
Integers in_order(__m256i sums) {
  asm volatile("" : "+x"(sums));
  return integers(sums);
}

struct Avx2 {
  using Vector = float __attribute__((vector_size(32)));

  /// A low tile takes several panels, to have enough independent sums in flight.
  static constexpr int panels(int rows) { return rows < 3 ? 4 / rows : 1; }

  static Vector broadcast(float value) { return _mm256_set1_ps(value); }
  static Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
  static void store(Vector vector, float* to) { _mm256_storeu_ps(to, vector); }

  static Vector load(const float* from) { return _mm256_loadu_ps(from); }
  static Vector load(const Float16* from) { return _mm256_cvtph_ps(load_eight(from)); }
  static Vector load(const BFloat16* from) {
    // One shuffle moves each element to the top of its lane, where widening and shifting take two.
    const __m256i to_top = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706,  //
                                             -1, 0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
    const __m256i twice = _mm256_broadcastsi128_si256(load_eight(from));
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, to_top));
  }
  static Integers load(const std::uint16_t* from) {
    return integers(_mm256_cvtepu16_epi32(load_eight(from)));
  }

  static __m128i load_eight(const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i*>(from));
  }
};

/// Sums of byte products would overflow their 16 bits, so codes are widened. That is faster than
/// moving signs about, and lets the input keep 16 bits.
struct WordDot {
  using Group = Int8Group;
  using Input = std::int16_t;

  static constexpr int parts = 2;
  static constexpr int height = 4;
  static constexpr int panels(int rows) { return Avx2::panels(rows); }

  static Integers unpack(Integers bytes, int part) {
    return part == 0 ? bytes & 0x00FF00FF : integers(_mm256_srli_epi16(raw(bytes), 8));
  }
  static Integers add_products(Integers sums, Integers codes, Integers input) {
    return in_order(_mm256_add_epi32(raw(sums), _mm256_madd_epi16(raw(codes), raw(input))));
  }
  static Integers total(Integers sums) { return sums; }
};

/// A whole group of nibbles' products fits in 16 bits: 16 × 15 × 127 for each half of a lane.
struct NibbleDot {
  using Group = Int4Group;
  using Input = std::int8_t;

  static constexpr int parts = 2;
  static constexpr int height = 6;
  static constexpr int panels(int rows) { return Avx2::panels(rows); }

  static Integers unpack(Integers bytes, int part) { return (bytes >> (4 * part)) & 0x0F0F0F0F; }
  static Integers add_products(Integers sums, Integers codes, Integers input) {
    return in_order(_mm256_add_epi16(raw(sums), _mm256_maddubs_epi16(raw(codes), raw(input))));
  }
  static Integers total(Integers sums) {
    return integers(_mm256_madd_epi16(raw(sums), _mm256_set1_epi16(1)));
  }
};

}  // namespace

constinit const InstructionSet avx2_set = simd::make_set<Avx2, WordDot, NibbleDot>("avx2");

}  // namespace floret

#endif
