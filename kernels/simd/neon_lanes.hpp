#pragma once

#ifdef __aarch64__

#include <arm_neon.h>

#include "kernels/simd/portable_lanes.hpp"
#include "kernels/storage/groups.hpp"

namespace floret::simd {

/// What the sets for AArch64 share. Each adds its `dot`.
struct NeonLanes : PortableLanes {
  static constexpr int integer_rows = 4;

  static Vector multiply_add(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }

  using PortableLanes::load;
  static Vector load(const Float16* from) { return vcvt_f32_f16(read<float16x4_t>(from)); }

  static int8x16_t bytes(Integers integers) { return vreinterpretq_s8_s32(integers); }
};

/// A template, so that no code that was compiled for one set stands in for the other's.
template <class Lanes>
struct NeonWordDot {
  using Group = Int8Group;
  using Input = std::int16_t;
  using Integers = Lanes::Integers;

  static constexpr int parts = 2;
  static constexpr int height = Lanes::integer_rows;
  static constexpr int panels(int rows) { return Lanes::panels(rows); }

  /// The four columns' codes for the part's first input, then for its second, as 16 bits each.
  static Integers unpack(Integers bytes, int part) {
    constexpr uint16x8_t even{0, 4, 8, 12, 2, 6, 10, 14};
    // An index beyond the table gives the high byte its zero.
    const uint16x8_t places = even + static_cast<std::uint16_t>(0xFF00 + part);
    return vreinterpretq_s32_s8(vqtbl1q_s8(Lanes::bytes(bytes), vreinterpretq_u8_u16(places)));
  }
  static Integers add_products(Integers sums, Integers codes, Integers input) {
    const int16x8_t wide = vreinterpretq_s16_s32(codes);
    const int16x8_t pair = vreinterpretq_s16_s32(input);
    return vmlal_high_laneq_s16(vmlal_laneq_s16(sums, vget_low_s16(wide), pair, 0), wide, pair, 1);
  }
  static Integers total(Integers sums) { return sums; }
};

}  // namespace floret::simd

#endif
