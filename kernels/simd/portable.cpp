#include "kernels/simd/make_set.hpp"
#include "kernels/simd/portable_lanes.hpp"

namespace floret {
namespace {

using Lanes = simd::PortableLanes;

/// Each byte of the input has a product of its own, since not every processor multiplies wider
/// lanes.
struct WordDot {
  using Group = Int8Group;
  using Input = std::int16_t;
  using Integers = Lanes::Integers;
  using Halves = std::uint16_t __attribute__((vector_size(16)));

  static constexpr int parts = 2;
  static constexpr int height = Lanes::integer_rows;
  static constexpr int panels(int rows) { return Lanes::panels(rows); }

  static Integers unpack(Integers bytes, int part) { return (bytes >> (8 * part)) & 0x00FF00FF; }
  static Integers add_products(Integers sums, Integers codes, Integers input) {
    const auto low = reinterpret_cast<Lanes::Words>(reinterpret_cast<Halves>(codes) *
                                                    (reinterpret_cast<Halves>(input) & 255));
    const Lanes::Shorts high =
        reinterpret_cast<Lanes::Shorts>(codes) * (reinterpret_cast<Lanes::Shorts>(input) >> 8);
    return sums + reinterpret_cast<Integers>((low & 0xFFFFU) + (low >> 16U)) +
           Lanes::add_halves(high) * 256;
  }
  static Integers total(Integers sums) { return sums; }
};

}  // namespace

constinit const InstructionSet portable_set = simd::make_set<Lanes, WordDot>("portable");

}  // namespace floret
