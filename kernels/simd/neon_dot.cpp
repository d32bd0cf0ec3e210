// Compiled with the dot-product extension, so nothing here may run before the processor is checked.
#ifdef __aarch64__

#include "kernels/simd/make_set.hpp"
#include "kernels/simd/neon_lanes.hpp"

namespace floret {
namespace {

struct NeonDot : simd::NeonLanes {
  static Integers dot(Integers sums, Integers codes, Integers input) {
    return vdotq_s32(sums, bytes(codes), bytes(input));
  }
};

}  // namespace

constinit const InstructionSet neon_dot_set =
    simd::make_set<NeonDot, simd::NeonWordDot<NeonDot>>("neon-dot");

}  // namespace floret

#endif
