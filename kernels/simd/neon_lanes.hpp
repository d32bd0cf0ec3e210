#pragma once

#ifdef __aarch64__

#include <arm_neon.h>

#include "kernels/simd/portable_lanes.hpp"

namespace floret::simd {

/// What the sets for AArch64 share. Each adds its `dot`.
struct NeonLanes : PortableLanes {
  static constexpr int integer_rows = 4;
  static constexpr int subtracted = 128;

  static Vector multiply_add(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }

  using PortableLanes::load;
  static Vector load(const Float16* from) { return vcvt_f32_f16(read<float16x4_t>(from)); }

  static int8x16_t bytes(Integers integers) { return vreinterpretq_s8_s32(integers); }
};

}  // namespace floret::simd

#endif
