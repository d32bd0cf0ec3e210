#include "kernels/ops/tuned_linear.hpp"

#include <algorithm>

namespace floret {
namespace {

/// Up to so many tokens stay in the processor's cache while the weights stream past them.
constexpr int streaming_tokens = 32;
/// With more, this much of the weights stays in the second-level cache while the tokens pass.
constexpr int cached_bytes = 256 << 10;
/// Four panels read side by side draw the most from memory.
constexpr int side_by_side = 4;

/// Where tasks begin and end. Long ones read memory best, and short ones at the end let the threads
/// finish together.
std::vector<int> cut_into_tasks(int panels, int longest, int threads) {
  const int unit = std::clamp(panels / (2 * threads), 1, side_by_side);
  std::vector<int> cuts{0};
  for (int left = panels; left > 0;) {
    const int share = std::min(longest, 2 * left / (3 * threads)) / unit * unit;
    left -= std::min(left, std::max(unit, share));
    cuts.push_back(panels - left);
  }
  return cuts;
}

}  // namespace

void multiply_by_layer(const Linear& linear, Rows input, int tokens, Rows output,
                       const Multiplier& multiplier, ThreadPool& pool, Before before) {
  const PackedMatrix& weight = linear.weight;
  const std::size_t panel_bytes = weight.panel_bytes();
  const bool streams = tokens <= streaming_tokens;
  const auto cached_panels = static_cast<int>(cached_bytes / panel_bytes);
  const auto slabs =
      static_cast<int>(divide_up<std::size_t>(side_by_side * panel_bytes, cached_bytes));
  const int depth = round_up(divide_up(weight.inputs(), streams ? 1 : slabs), run_depth);
  const std::vector<int> cuts =
      cut_into_tasks(weight.panels(), streams ? weight.panels() : cached_panels, pool.threads());

  pool.run(static_cast<int>(cuts.size()) - 1, [&](int task, int) {
    const int column = cuts[task] * panel_width;
    Product product{.rows = tokens,
                    .panel_stride = panel_bytes,
                    .panel_count = cuts[task + 1] - cuts[task],
                    .prefetch = tokens <= 2 ? 1024 : 2048,  // Several streams need less each.
                    .streams = streams,
                    .start = linear.bias.empty() ? nullptr : &linear.bias[column],
                    .output = output.from(0, column)};
    for (int done = 0; done < weight.inputs(); done += depth) {
      if (done > 0 || before == Before::added_to) {
        product.start = product.output.data;
        product.start_stride = product.output.stride;
      }
      product.input = input.from(0, multiplier.room_for(done));
      product.depth = std::min(depth, weight.inputs() - done);
      product.panels = weight.panel(cuts[task], done);
      multiplier.multiply(product);
    }
  });
}

}  // namespace floret
