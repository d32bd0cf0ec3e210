#include "kernels/experts/feed_forward.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/simd/instruction_set.hpp"
#include "kernels/storage/scratch.hpp"
#include "kernels/threads/thread_pool.hpp"

namespace floret {
namespace {

/// Tokens that share one reading of the weights.
constexpr int block_tokens = 256;
/// Of a layer's outputs, for one task.
constexpr int task_outputs = 16 * tile_rows;
/// A slab of this depth and so many panels stays in the first-level cache.
constexpr int slab_depth = run_depth;
constexpr int slab_panels = 4;
constexpr int line_floats = 16;

/// A block of tokens as [panel][feature][panel_width].
struct Panels {
  Rows rows;
  int count;

  Panels(Scratch& scratch, int tokens, int features)
      : rows(scratch.take(divide_up(tokens, panel_width), features * panel_width)),
        count(divide_up(tokens, panel_width)) {}

  float* at(int panel, std::ptrdiff_t feature) const { return rows[panel] + feature * panel_width; }
};

/// Adds weights [outputs][depth] times the tokens to sums [outputs][tokens].
void multiply(Rows weights, int outputs, int depth, const Panels& tokens, Rows sums,
              const Multiplier& multiplier) {
  const int groups = divide_up(tokens.count, slab_panels);
  for (int done = 0; done < depth; done += slab_depth) {
    const int next = done + slab_depth;
    const int next_end = std::min(depth, next + slab_depth);
    for (int group = 0; group < groups; ++group) {
      const int panel = group * slab_panels;
      for (int row = 0; row < outputs; row += tile_rows) {
        const int rows = std::min(tile_rows, outputs - row);
        // Each tile asks for its share of the next slab's weights, so memory is never waited for.
        for (int ahead = next + group * line_floats; ahead < next_end;
             ahead += groups * line_floats) {
          for (int i = 0; i < rows; ++i) __builtin_prefetch(weights[row + i] + ahead, 0, 2);
        }
        const Rows output = sums.from(row, std::ptrdiff_t{panel} * panel_width);
        multiplier.multiply({.input = weights.from(row, done),
                             .rows = rows,
                             .depth = std::min(slab_depth, depth - done),
                             .panels = reinterpret_cast<const std::byte*>(tokens.at(panel, done)),
                             .panel_stride = tokens.rows.stride * sizeof(float),
                             .panel_count = std::min(slab_panels, tokens.count - panel),
                             .start = output.data,
                             .start_stride = output.stride,
                             .output = output});
      }
    }
  }
}

/// The threads and the memory of one calling thread.
class Workshop {
public:
  explicit Workshop(int threads) : pool_(threads) {}

  int threads() const { return pool_.threads(); }

  void run(const Tensor& x, const Dense& first, const Dense& second, const Tensor& y) {
    const ThreadPool::Pass pass(pool_);
    const auto tokens = static_cast<int>(x.size(0));
    scratch_.reset();
    sums_ = scratch_.take(threads() * task_outputs, block_tokens);
    const Panels input = pack(x);
    const Panels inner(scratch_, tokens, static_cast<int>(first.weight.size(0)));
    apply(first, input, [&](int begin, int count, Rows sums) {
      for (int i = 0; i < count; ++i) {
        set_.activate(Activation::gelu_tanh, sums[i], inner.count * panel_width, sums[i]);
        for (int panel = 0; panel < inner.count; ++panel) {
          std::memcpy(inner.at(panel, begin + i), sums[i] + std::ptrdiff_t{panel} * panel_width,
                      panel_width * sizeof(float));
        }
      }
    });
    apply(second, inner, [&, output = rows_of(y)](int begin, int count, Rows sums) {
      for (int token = 0; token < tokens; ++token) {
        for (int i = 0; i < count; ++i) output[token][begin + i] = sums[i][token];
      }
    });
  }

private:
  Panels pack(const Tensor& x) {
    const auto tokens = static_cast<int>(x.size(0));
    const auto features = static_cast<int>(x.size(1));
    const Panels panels(scratch_, tokens, features);
    pool_.run(panels.count, [&, rows = rows_of(x)](int panel, int) {
      const int first = panel * panel_width;
      const int lanes = std::min(panel_width, tokens - first);
      if (lanes < panel_width) std::fill(panels.at(panel, 0), panels.at(panel, features), 0.0F);
      for (int begin = 0; begin < features; begin += line_floats) {
        const int end = std::min(features, begin + line_floats);
        for (int lane = 0; lane < lanes; ++lane) {
          for (int i = begin; i < end; ++i) panels.at(panel, i)[lane] = rows[first + lane][i];
        }
      }
    });
    return panels;
  }

  /// Calls `finish(begin, count, sums)` with some of the layer's outputs, as [count][tokens].
  template <class Finish>
  void apply(const Dense& layer, const Panels& input, Finish finish) {
    const auto outputs = static_cast<int>(layer.weight.size(0));
    const auto depth = static_cast<int>(layer.weight.size(1));
    const Rows weights = rows_of(layer.weight);
    const std::span<const float> bias = layer.bias.floats();
    // Many tasks, so that a thread that loses its core to the network holds little up.
    const int step = std::min(task_outputs, round_up(divide_up(outputs, 8 * threads()), tile_rows));
    pool_.run(divide_up(outputs, step), [&](int task, int thread) {
      const int begin = task * step;
      const int count = std::min(step, outputs - begin);
      const Rows sums = sums_.from(std::ptrdiff_t{thread} * task_outputs);
      for (int i = 0; i < count; ++i)
        std::fill_n(sums[i], input.count * panel_width, bias[begin + i]);
      multiply(weights.from(begin), count, depth, input, sums, set_.multiplier(WeightType::f32));
      finish(begin, count, sums);
    });
  }

  const InstructionSet& set_ = choose_instruction_set();
  ThreadPool pool_;
  Scratch scratch_;
  Rows sums_;
};

}  // namespace

Tensor feed_forward(const Tensor& x, const Dense& first, const Dense& second, int threads) {
  thread_local std::unique_ptr<Workshop> workshop;
  if (!workshop || workshop->threads() != threads) workshop = std::make_unique<Workshop>(threads);
  const std::int64_t tokens = x.size(0);
  Tensor y(DType::f32, {tokens, second.weight.size(0)});
  for (std::int64_t begin = 0; begin < tokens; begin += block_tokens) {
    const std::int64_t end = std::min(tokens, begin + block_tokens);
    workshop->run(x.slice(begin, end), first, second, y.slice(begin, end));
  }
  return y;
}

}  // namespace floret
