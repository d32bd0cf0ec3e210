#ifdef __aarch64__

#include "kernels/simd/make_set.hpp"
#include "kernels/simd/neon_lanes.hpp"

namespace floret {
namespace {

struct Neon : simd::NeonLanes {
  static Integers dot(Integers sums, Integers codes, Integers input) {
    // The codes are nibbles, so the sum of two products fits in 16 bits.
    const int16x8_t low = vmull_s8(vget_low_s8(bytes(codes)), vget_low_s8(bytes(input)));
    const int16x8_t high = vmull_high_s8(bytes(codes), bytes(input));
    return vpadalq_s16(sums, vpaddq_s16(low, high));
  }
};

}  // namespace

constinit const InstructionSet neon_set = simd::make_set<Neon, simd::NeonWordDot<Neon>>("neon");

}  // namespace floret

#endif
