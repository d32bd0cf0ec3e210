#include "kernels/simd/make_set.hpp"
#include "kernels/simd/portable_lanes.hpp"

namespace floret {

constinit const InstructionSet portable_set = simd::make_set<simd::PortableLanes>("portable");

}  // namespace floret
