#include <algorithm>
#include <cmath>
#include <functional>

#include "kernels/ops/routing.hpp"
#include "kernels/ops/tuned_attention.hpp"
#include "kernels/ops/tuned_linear.hpp"

namespace floret {
namespace {

/// Fewer floats than this are not worth handing to another thread.
constexpr int task_floats = 8192;

/// The cosines and then the sines of each token of a batch. All its blocks share them.
class RotaryTable {
public:
  Rows find(const Rotary& rotary, const TokenBatch& batch) {
    wanted_.clear();
    for (const Segment& segment : batch.segments) {
      for (int i = 0; i < segment.count; ++i) wanted_.push_back(segment.position + i);
    }
    if (wanted_ != positions_ || rotary != rotary_) fill(rotary);
    return {table_.data(), 2 * std::ssize(rotary.frequencies)};
  }

private:
  void fill(const Rotary& rotary) {
    const std::size_t half = rotary.frequencies.size();
    table_.resize(wanted_.size() * 2 * half);
    rotary_ = rotary;
    positions_.swap(wanted_);
    for (std::size_t token = 0; token < positions_.size(); ++token) {
      for (std::size_t i = 0; i < half; ++i) {
        const float angle = static_cast<float>(positions_[token]) * rotary.frequencies[i];
        table_[token * 2 * half + i] = std::cos(angle) * rotary.amplitude;
        table_[token * 2 * half + half + i] = std::sin(angle) * rotary.amplitude;
      }
    }
  }

  Rotary rotary_;
  std::vector<int> positions_;
  std::vector<int> wanted_;
  std::vector<float> table_;
};

class TunedForm final : public Form, Ops {
public:
  explicit TunedForm(ThreadPool& pool) : pool_(pool), simd_(choose_instruction_set()) {}

  std::unique_ptr<KvCache> make_cache(const KvLayout& layout, std::size_t pages) const override {
    return std::make_unique<KvStore>(layout, pages);
  }

  void run(std::span<const Stage> stages, const Tensor& input, const Tensor& output) override {
    Tensor x = input;
    for (const auto& [program, batch] : stages) {
      batch.add_prompts(x);
      const Rows result = compute(program, batch, rows_of(x), static_cast<int>(x.size(0)),
                                  static_cast<int>(x.size(1)));
      const auto width = static_cast<int>(output.size(1));
      for_each_token(width, [&, out = rows_of(output)](int token) {
        std::copy_n(result[token], width, out[token]);
      });
      x = output;
    }
  }

private:
  /// The result lasts until the next call.
  Rows compute(const Program& program, const TokenBatch& batch, Rows input, int tokens, int width) {
    scratch_.reset();
    batch_ = &batch;
    tokens_ = tokens;
    results_ = {input};
    return rows(program(*this, {0, 0, width}));
  }

  Value linear(Value x, const Linear& linear) override {
    const Multiplier& multiplier = simd_.multiplier(linear.weight.type());
    const Rows in = multiplier.round ? round(x, multiplier) : rows(x);
    const Value y = allocate(linear.weight.outputs());
    multiply_by_layer(linear, in, tokens_, rows(y), multiplier, pool_);
    for (const auto& [first, count, adapter] : batch_->adapted) {
      if (const Update* update = adapter->update_of(linear)) {
        add_update(*update, rows(x).from(first), count, rows(y).from(first));
      }
    }
    return y;
  }

  void add_update(const Update& update, Rows x, int tokens, Rows y) {
    const Multiplier& floats = simd_.multiplier(WeightType::f32);
    const Rows narrow = scratch_.take(tokens, update.down.weight.outputs());
    multiply_by_layer(update.down, x, tokens, narrow, floats, pool_);
    multiply_by_layer(update.up, narrow, tokens, y, floats, pool_, Before::added_to);
  }

  Rows round(Value x, const Multiplier& multiplier) {
    const Rows rounded = scratch_.take(tokens_, multiplier.room_for(x.width));
    for_each_token(x.width,
                   [&](int token) { multiplier.round(rows(x)[token], x.width, rounded[token]); });
    return rounded;
  }

  Value norm(Value x, const Norm& norm) override {
    const float* const bias = norm.kind == Norm::Kind::layer ? norm.bias.data() : nullptr;
    const auto width = static_cast<int>(norm.weight.size());
    return map_tokens(x, [&](int, const float* in, float* out) {
      for (int i = 0; i < x.width; i += width) {
        simd_.normalize(in + i, width, norm.weight.data(), bias, norm.epsilon, out + i);
      }
    });
  }

  Value rotary(Value x, const Rotary& rotary) override {
    const Rows table = rotary_table_.find(rotary, *batch_);
    const auto half = static_cast<int>(rotary.frequencies.size());
    return map_tokens(x, [&](int token, const float* in, float* __restrict out) {
      const float* const cos = table[token];
      const float* const sin = cos + half;
      for (int head = 0; head < x.width; head += 2 * half) {
        for (int i = 0; i < half; ++i) {
          out[head + i] = in[head + i] * cos[i] - in[head + half + i] * sin[i];
          out[head + half + i] = in[head + half + i] * cos[i] + in[head + i] * sin[i];
        }
      }
    });
  }

  Value attention(Value query, Value key, Value value, const Attention& attention) override {
    auto& cache = dynamic_cast<KvStore&>(*batch_->cache);
    for_each(attention.kv_heads, 4 * tokens_ * attention.head_size, [&](int head) {
      const int column = head * attention.head_size;
      for (const Segment& segment : batch_->segments) {
        const Rows keys = rows(key).from(segment.first_token, column);
        const Rows values = rows(value).from(segment.first_token, column);
        for (int i = 0; i < segment.count; ++i) {
          cache.write(*segment.pages, segment.position + i, head, keys[i], values[i]);
        }
      }
    });
    const Value y = allocate(query.width);
    attend_to_pages(attention, batch_->segments, cache, rows(query), rows(y), simd_, pool_,
                    scratch_);
    return y;
  }

  Value activate(Value x, Activation activation) override {
    return map_tokens(
        x, [&](int, const float* in, float* out) { simd_.activate(activation, in, x.width, out); });
  }

  Value gated(Value gate, Value x, Activation activation) override {
    return map_tokens(x, [&](int token, const float* in, float* out) {
      simd_.activate(activation, rows(gate)[token], x.width, out);
      std::transform(in, in + x.width, out, out, std::multiplies{});
    });
  }

  Value add(Value a, Value b) override {
    return map_tokens(a, [&](int token, const float* in, float* out) {
      std::transform(in, in + a.width, rows(b)[token], out, std::plus{});
    });
  }

  Value join(Value a, Value b) override {
    const Value y = allocate(a.width + b.width);
    for_each_token(y.width, [&](int token) {
      std::copy_n(rows(b)[token], b.width, std::copy_n(rows(a)[token], a.width, rows(y)[token]));
    });
    return y;
  }

  // A token's terms are added in the experts' order, whoever shares its batch.
  Value mix(Value x, Value scores, const Mixture& mixture) override {
    if (!expert_form_) expert_form_ = std::make_unique<TunedForm>(pool_);
    const Choices choices = choose_experts(mixture, rows(scores), tokens_);
    const Value y =
        map_tokens(x, [&](int, const float*, float* out) { std::fill_n(out, x.width, 0); });
    const Rows gathered = scratch_.take(tokens_, x.width);
    for (const ExpertShare& share : share_out(mixture, choices.experts, *batch_)) {
      const auto count = static_cast<int>(share.tokens.size());
      for_each(count, x.width,
               [&](int row) { std::copy_n(rows(x)[share.tokens[row]], x.width, gathered[row]); });
      const Rows terms =
          expert_form_->compute(std::cref(*share.expert), share.batch, gathered, count, x.width);
      for_each(count, x.width, [&](int row) {
        const float weight = choices.weights[share.choices[row]];
        float* const sums = rows(y)[share.tokens[row]];
        for (int i = 0; i < x.width; ++i) sums[i] += weight * terms[row][i];
      });
    }
    return y;
  }

  Rows rows(Value value) const { return results_[value.id].from(0, value.first); }

  Value allocate(int width) {
    results_.push_back(scratch_.take(tokens_, width));
    return {static_cast<int>(results_.size()) - 1, 0, width};
  }

  /// Calls `action(index)` for `count` items of so many floats, on as many threads as they merit.
  template <class Action>
  void for_each(int count, int floats, const Action& action) {
    const int per_task = divide_up(task_floats, floats);
    pool_.run(divide_up(count, per_task), [&](int task, int) {
      const int end = std::min(count, (task + 1) * per_task);
      for (int index = task * per_task; index < end; ++index) action(index);
    });
  }

  template <class Action>
  void for_each_token(int width, const Action& action) {
    for_each(tokens_, width, action);
  }

  /// A value as wide as `x`, whose rows `action(token, in, out)` writes.
  template <class Action>
  Value map_tokens(Value x, const Action& action) {
    const Value y = allocate(x.width);
    for_each_token(x.width, [&](int token) { action(token, rows(x)[token], rows(y)[token]); });
    return y;
  }

  ThreadPool& pool_;
  const InstructionSet& simd_;
  Scratch scratch_;
  RotaryTable rotary_table_;
  const TokenBatch* batch_ = nullptr;
  int tokens_ = 0;
  std::vector<Rows> results_;
  std::unique_ptr<TunedForm> expert_form_;  // Its scratch serves one expert after another.
};

}  // namespace

std::unique_ptr<Form> make_tuned_form(ThreadPool& pool) {
  return std::make_unique<TunedForm>(pool);
}

}  // namespace floret
