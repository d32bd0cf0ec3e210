#pragma once

#include "kernels/simd/float_tile.hpp"
#include "kernels/simd/integer_tile.hpp"
#include "kernels/simd/row_loops.hpp"
#include "kernels/simd/tiling.hpp"

namespace floret::simd {

template <class Lanes, class Element>
constexpr Multiplier float_multiplier{multiply<FloatTiles<Lanes, Element>>};

template <class Lanes, class Dot>
constexpr Multiplier integer_multiplier{multiply<IntegerTiles<Lanes, Dot>>, Rounded<Dot>::round_row,
                                        Dot::Group::depth, sizeof(Rounded<Dot>) / sizeof(float)};

/// Compiles every loop for `Lanes`. `Int8` must keep 16 bits of its input: rounding that to bytes
/// would cost more quality than rounding the weights does.
template <class Lanes, class Int8, class Int4 = NibbleDot<Lanes>>
constexpr InstructionSet make_set(const char* name) {
  return {name,
          {float_multiplier<Lanes, float>, float_multiplier<Lanes, BFloat16>,
           float_multiplier<Lanes, Float16>, integer_multiplier<Lanes, Int8>,
           integer_multiplier<Lanes, Int4>},
          RowLoops<Lanes>::normalize,
          RowLoops<Lanes>::activate,
          RowLoops<Lanes>::exponentiate};
}

}  // namespace floret::simd
