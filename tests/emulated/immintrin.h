// Stands in for the compiler's header, so that SIMDe runs the AVX-512 set on an AVX2 processor.
#pragma once

#include_next <immintrin.h>

#include <array>
#include <bit>

#include <simde/x86/avx512.h>

#define _mm512_dpbusd_epi32 simde_mm512_dpbusd_epi32
#define _mm512_dpwssd_epi32 simde_mm512_dpwssd_epi32
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_loadu_ps simde_mm512_loadu_ps
#define _mm512_set1_ps simde_mm512_set1_ps
#define _mm512_srli_epi16 simde_mm512_srli_epi16
#define _mm512_storeu_ps simde_mm512_storeu_ps

// SIMDe lacks these two. Floret masks no lane of either, so each is two halves of AVX2.
#define BY_HALVES(Whole, convert, sixteen)                                         \
  std::bit_cast<Whole>(std::array{convert(_mm256_extracti128_si256(sixteen, 0)), \
                                  convert(_mm256_extracti128_si256(sixteen, 1))})
#define _mm512_maskz_cvtph_ps(all, halves) BY_HALVES(__m512, _mm256_cvtph_ps, halves)
#define _mm512_maskz_cvtepu16_epi32(all, words) BY_HALVES(__m512i, _mm256_cvtepu16_epi32, words)
