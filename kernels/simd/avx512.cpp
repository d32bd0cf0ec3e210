// Compiled with AVX-512 and VNNI, so nothing here may run before the processor is checked.
#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/simd/make_set.hpp"

namespace floret {
namespace {

struct Avx512 {
  using Vector = float __attribute__((vector_size(64)));
  using Integers = std::int32_t __attribute__((vector_size(64)));

  // 24 sums and four panels' weights leave four of the 32 registers.
  static constexpr int integer_rows = 6;
  static constexpr int panels(int /*rows*/) { return 4; }

  static Vector broadcast(float value) { return _mm512_set1_ps(value); }
  static Vector multiply_add(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
  static void store(Vector vector, float* to) { _mm512_storeu_ps(to, vector); }

  // GCC 12 warns of the undefined lanes that the unmasked conversions start from.
  static constexpr std::uint16_t all = 0xFFFF;

  static Vector load(const float* from) { return _mm512_loadu_ps(from); }
  static Vector load(const Float16* from) { return _mm512_maskz_cvtph_ps(all, load_sixteen(from)); }
  static Vector load(const BFloat16* from) {
    return reinterpret_cast<Vector>(load(&from->bits) << 16);
  }
  static Integers load(const std::uint16_t* from) {
    return reinterpret_cast<Integers>(_mm512_maskz_cvtepu16_epi32(all, load_sixteen(from)));
  }

  static Integers dot(Integers sums, Integers codes, Integers input) {
    return reinterpret_cast<Integers>(_mm512_dpbusd_epi32(reinterpret_cast<__m512i>(sums),
                                                          reinterpret_cast<__m512i>(codes),
                                                          reinterpret_cast<__m512i>(input)));
  }

  static __m256i load_sixteen(const void* from) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(from));
  }
};

struct WordDot {
  using Group = Int8Group;
  using Input = std::int16_t;
  using Integers = Avx512::Integers;

  static constexpr int parts = 2;
  static constexpr int height = Avx512::integer_rows;
  static constexpr int panels(int rows) { return Avx512::panels(rows); }

  static Integers unpack(Integers bytes, int part) {
    if (part == 0) return bytes & 0x00FF00FF;
    return reinterpret_cast<Integers>(_mm512_srli_epi16(reinterpret_cast<__m512i>(bytes), 8));
  }
  static Integers add_products(Integers sums, Integers codes, Integers input) {
    return reinterpret_cast<Integers>(_mm512_dpwssd_epi32(reinterpret_cast<__m512i>(sums),
                                                          reinterpret_cast<__m512i>(codes),
                                                          reinterpret_cast<__m512i>(input)));
  }
  static Integers total(Integers sums) { return sums; }
};

}  // namespace

constinit const InstructionSet avx512_set = simd::make_set<Avx512, WordDot>("avx512");

}  // namespace floret

#endif
