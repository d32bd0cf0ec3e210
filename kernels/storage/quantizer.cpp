#include "kernels/storage/quantizer.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "runtime/base/elements.hpp"

namespace floret {
namespace {

using Four = float __attribute__((vector_size(16)));

constexpr int largest_scale = std::numeric_limits<std::uint16_t>::max();

template <class Action>
void for_each_four(std::span<const float> weights, Action action) {
  for (std::size_t i = 0; i < weights.size() / 4; ++i) {
    action(read_unaligned<Four>(std::as_bytes(weights).data(), i));
  }
}

/// From the least weight to the greatest, and zero. A weight that is not finite makes `high` NaN.
struct Range {
  explicit Range(std::span<const float> weights) {
    Four lows{};
    Four highs{};
    Four poison{};
    for_each_four(weights, [&](Four four) {
      lows = four < lows ? four : lows;
      highs = four > highs ? four : highs;
      poison += four * 0.0F;
    });
    low = std::min({lows[0], lows[1], lows[2], lows[3]});
    high = std::max({highs[0], highs[1], highs[2], highs[3]}) +
           (poison[0] + poison[1] + poison[2] + poison[3]);
  }

  float low;
  float high;
};

/// The largest scale whose step is no more than this, were there no limit to scales.
int scale_below(float step) {
  const auto bits = std::bit_cast<std::uint32_t>(std::fabs(step));
  return static_cast<int>((std::max(bits, scale::least_step) - scale::least_step) >>
                          scale::dropped_bits);
}

/// The weights that one scale can stand for.
template <class Group>
class Levels {
public:
  explicit Levels(int scale)
      : scale_(scale), step_(step_of(scale)), per_step_(1 / step_), zero_(Group::zero(scale)) {}

  float squared_error(const GroupWeights<Group>& weights) const {
    Four sums{};
    for_each_four(weights, [&](Four four) {
      const Four miss = place(four) - nearest(place(four));
      sums += miss * miss;
    });
    return (sums[0] + sums[1] + sums[2] + sums[3]) * step_ * step_;
  }

  void write(const GroupWeights<Group>& weights, int column, Group& group) const {
    group.scales[column] = static_cast<std::uint16_t>(scale_);
    int input = 0;
    for_each_four(weights, [&](Four four) {
      const Four codes = nearest(place(four));
      for (int i = 0; i < 4; ++i) group.set_code(input++, column, static_cast<int>(codes[i]));
    });
  }

private:
  Four place(Four weights) const { return weights * per_step_ + zero_; }

  static Four nearest(Four places) {
    constexpr float rounder = 0x1p23F;  // Floats of this size are whole numbers.
    const Four top = Four{} + static_cast<float>(Group::largest_code);
    places = places > Four{} ? places : Four{};
    places = places < top ? places : top;
    return places + rounder - rounder;
  }

  int scale_;
  float step_;
  float per_step_;
  float zero_;
};

}  // namespace

bool quantize(const GroupWeights<Int8Group>& weights, int column, Int8Group& group) {
  const Range range(weights);
  const int scale = scale_below(std::max(range.high, -range.low) / 127);
  if (scale > largest_scale) return false;
  Levels<Int8Group>(scale).write(weights, column, group);
  return true;
}

// Levels that just span the range are seldom the best: a finer step that clips the extremes, or a
// shifted zero, often lies nearer to most weights. So it tries those about them.
bool quantize(const GroupWeights<Int4Group>& weights, int column, Int4Group& group) {
  constexpr int zeros = Int4Group::zero_mask + 1;
  constexpr int steps_tried = 7;

  const Range range(weights);
  const int coarsest = (scale_below((range.high - range.low) / 15) / zeros + 1) * zeros;
  if (coarsest > largest_scale) return false;

  int best = 0;
  float least_error = std::numeric_limits<float>::infinity();
  for (int base = coarsest; base >= 0 && base > coarsest - steps_tried * zeros; base -= zeros) {
    const float middle = (range.high + range.low) / 2 / step_of(base + zeros / 2);
    const float wanted = std::clamp((7.5F - middle) / Int4Group::zero_unit, 1.0F, zeros - 2.0F);
    const int centred = base + static_cast<int>(std::lrint(wanted));
    for (const int scale : {centred, centred - 1, centred + 1}) {
      const float error = Levels<Int4Group>(scale).squared_error(weights);
      best = error < least_error ? scale : best;
      least_error = std::min(least_error, error);
    }
  }
  Levels<Int4Group>(best).write(weights, column, group);
  return true;
}

}  // namespace floret
