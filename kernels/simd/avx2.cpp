// Compiled with AVX2, FMA and F16C, so nothing here may run before the processor is checked.
#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/simd/multiply.hpp"
#include "kernels/simd/row_loops.hpp"

namespace floret {
namespace {

struct Avx2 {
  using Vector = float __attribute__((vector_size(32)));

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

  static __m128i load_eight(const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i*>(from));
  }
};

using Loops = simd::RowLoops<Avx2>;

}  // namespace

constinit const InstructionSet avx2_set{"avx2", simd::multiply<Avx2>, Loops::normalize,
                                        Loops::activate, Loops::exponentiate};

}  // namespace floret

#endif
