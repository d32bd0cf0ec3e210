#include <algorithm>
#include <map>
#include <numeric>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include "kernels/ops/form.hpp"
#include "kernels/ops/torch_bridge.hpp"
#include "kernels/ops/value_uses.hpp"

namespace floret {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// How many weights are widened to float32 at a time: few enough to stay in the second-level cache.
constexpr int tile_weights = 1 << 18;
/// But a narrower tile would make a slow product.
constexpr int least_tile_columns = 256;

at::Tensor view(const std::vector<float>& floats) {
  return at::from_blob(const_cast<float*>(floats.data()), {std::ssize(floats)}, at::kFloat);
}

Rows rows_of(const at::Tensor& matrix) { return {matrix.data_ptr<float>(), matrix.stride(0)}; }

/// A view of all of a tensor would cost a copy on the way back.
at::Tensor share_of(const at::Tensor& whole, int dimension, int first, int count) {
  return count == whole.size(dimension) ? whole : whole.narrow(dimension, first, count);
}

/// Calls `action(first, tile)` with the matrix's columns from `first` on, as [inputs, count].
template <class Action>
void for_each_tile(const PackedMatrix& matrix, Action action) {
  const int step =
      round_up(std::max(tile_weights / matrix.inputs(), least_tile_columns), panel_width);
  const at::Tensor buffer = at::empty({matrix.inputs(), std::min(step, matrix.outputs())});
  for (int first = 0; first < matrix.outputs(); first += step) {
    const int count = std::min(step, matrix.outputs() - first);
    matrix.unpack(first, count, rows_of(buffer));
    action(first, buffer.narrow(1, 0, count));
  }
}

/// x W. Autograd's own product would keep every float32 tile until the backward pass.
struct PackedProduct : torch::autograd::Function<PackedProduct> {
  struct Saved : torch::CustomClassHolder {
    explicit Saved(PackedMatrix saved) : matrix(std::move(saved)) {}
    PackedMatrix matrix;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const PackedMatrix* matrix, bool is_needed) {
    context->saved_data["matrix"] = at::IValue::make_capsule(c10::make_intrusive<Saved>(*matrix));
    if (!is_needed) return at::zeros({x.size(0), matrix->outputs()});
    at::Tensor y = at::empty({x.size(0), matrix->outputs()});
    for_each_tile(*matrix, [&](int first, const at::Tensor& tile) {
      at::Tensor columns = y.narrow(1, first, tile.size(1));
      at::mm_out(columns, x, tile);
    });
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto saved = context->saved_data["matrix"].toCapsule();
    const PackedMatrix& matrix = dynamic_cast<const Saved&>(*saved).matrix;
    const at::Tensor& dy = gradients.front();
    at::Tensor dx = at::zeros({dy.size(0), matrix.inputs()});
    for_each_tile(matrix, [&](int first, const at::Tensor& tile) {
      dx.addmm_(dy.narrow(1, first, tile.size(1)), tile.t());
    });
    return {dx, at::Tensor(), at::Tensor()};
  }
};

at::Tensor activated(const at::Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::silu: return at::silu(x);
    case Activation::gelu: return at::gelu(x);
    case Activation::gelu_tanh: return at::gelu(x, "tanh");
    case Activation::relu: break;
  }
  return x.relu();
}

at::Tensor positions_of(const Segment& segment) {
  return at::arange(segment.position, segment.position + segment.count, at::kFloat);
}

/// Stores a segment's [count, kv_heads, head_size] keys and values, and replaces them with all
/// that its pages then hold.
void pass_through_cache(KvStore& cache, const Segment& segment, at::Tensor& keys,
                        at::Tensor& values) {
  const KvLayout& layout = cache.layout();
  const auto head_of = [&](const at::Tensor& tensor, int token, int head) {
    return tensor.data_ptr<float>() + token * tensor.stride(0) + head * tensor.stride(1);
  };
  for (int i = 0; i < segment.count; ++i) {
    for (int head = 0; head < layout.heads; ++head) {
      cache.write(*segment.pages, segment.position + i, head, head_of(keys, i, head),
                  head_of(values, i, head));
    }
  }
  const int length = segment.position + segment.count;
  keys = at::empty({length, layout.heads, layout.head_size});
  values = at::empty(keys.sizes());
  for (int i = 0; i < length; ++i) {
    for (int head = 0; head < layout.heads; ++head) {
      cache.read(*segment.pages, i, head, head_of(keys, i, head), head_of(values, i, head));
    }
  }
}

/// What is added to a segment's scores: [1, heads or 1, count, keys].
at::Tensor score_bias(const Segment& segment, const Attention& attention) {
  const at::Tensor ahead = at::arange(segment.position + segment.count, at::kFloat) -
                           positions_of(segment).view({1, 1, -1, 1});
  const at::Tensor slopes = attention.slopes.empty() ? at::zeros({1}) : view(attention.slopes);
  return (slopes.view({1, -1, 1, 1}) * ahead)
      .masked_fill_(ahead > 0, -std::numeric_limits<float>::infinity());
}

/// The ops of one run of a program.
class TorchOps final : Ops {
public:
  /// With `uses`, the run is only for its gradients, and its output is meaningless.
  explicit TorchOps(const Batch& batch, std::vector<ValueUse> uses = {})
      : batch_(batch), uses_(std::move(uses)) {}

  at::Tensor run(const Program& program, const at::Tensor& input) {
    return get(program(*this, keep(input)));
  }

  /// After the backward pass.
  void gather_gradients(const AdapterPart& gradient) const {
    for (const auto& [adapter, linear, down, up] : factors_) {
      adapter->gather(linear, rows_of(down.grad()), rows_of(up.grad()), gradient);
    }
  }

private:
  /// An update's matrices, as autograd knows them.
  struct Factors {
    const PackedAdapter* adapter;
    int linear;
    at::Tensor down;
    at::Tensor up;
  };

  static at::Tensor leaf_of(const PackedMatrix& matrix) {
    const at::Tensor leaf = at::empty({matrix.inputs(), matrix.outputs()});
    matrix.unpack(0, matrix.outputs(), rows_of(leaf));
    return leaf.requires_grad_(at::GradMode::is_enabled());
  }

  Value linear(Value x, const Linear& linear) override {
    const bool is_needed = uses_.empty() || uses_[results_.size()].shapes_gradients;
    const at::Tensor y = PackedProduct::apply(get(x), &linear.weight, is_needed);
    if (!linear.bias.empty()) y.add_(view(linear.bias).narrow(0, 0, y.size(1)));
    for (const auto& [first, count, adapter] : batch_.adapted) {
      const Update* const update = adapter->update_of(linear);
      if (!update) continue;
      factors_.push_back(
          {adapter, linear.number, leaf_of(update->down.weight), leaf_of(update->up.weight)});
      const at::Tensor narrow = share_of(get(x), 0, first, count).mm(factors_.back().down);
      share_of(y, 0, first, count).addmm_(narrow, factors_.back().up);
    }
    return keep(y);
  }

  Value norm(Value x, const Norm& norm) override {
    const at::Tensor in = get(x);
    if (norm.kind == Norm::Kind::layer) {
      return keep(at::layer_norm(in, {x.width}, view(norm.weight), view(norm.bias), norm.epsilon));
    }
    return keep(in * (in.square().mean(1, true) + norm.epsilon).rsqrt() * view(norm.weight));
  }

  Value rotary(Value x, const Rotary& rotary) override {
    std::vector<at::Tensor> positions(batch_.segments.size());
    std::ranges::transform(batch_.segments, positions.begin(), positions_of);
    const at::Tensor angles = at::cat(positions).view({-1, 1, 1}) * view(rotary.frequencies);
    const at::Tensor cos = angles.cos() * rotary.amplitude;
    const at::Tensor sin = angles.sin() * rotary.amplitude;
    const at::Tensor halves = get(x).unflatten(1, {-1, 2, angles.size(2)});
    const at::Tensor a = halves.select(2, 0);
    const at::Tensor b = halves.select(2, 1);
    return keep(at::cat({a * cos - b * sin, b * cos + a * sin}, 2).flatten(1));
  }

  Value attention(Value query, Value key, Value value, const Attention& attention) override {
    const auto by_head = [&](const at::Tensor& x) {
      const std::int64_t copies = attention.heads / x.size(1);
      return (copies == 1 ? x : x.repeat_interleave(copies, 1)).transpose(0, 1).unsqueeze(0);
    };
    Shape counts;
    for (const Segment& segment : batch_.segments) counts.push_back(segment.count);
    const auto by_segment = [&](Value x) {
      return get(x).unflatten(1, {-1, attention.head_size}).split_with_sizes(counts);
    };
    const std::array inputs{by_segment(query), by_segment(key), by_segment(value)};
    std::vector<at::Tensor> outputs;
    for (const Segment& segment : batch_.segments) {
      const at::Tensor& queries = inputs[0][outputs.size()];
      at::Tensor keys = inputs[1][outputs.size()];
      at::Tensor values = inputs[2][outputs.size()];
      if (batch_.cache) pass_through_cache(*batch_.cache, segment, keys, values);
      const bool plainly_causal = segment.position == 0 && attention.slopes.empty();
      const auto bias =
          plainly_causal ? std::nullopt : std::optional(score_bias(segment, attention));
      const at::Tensor heads =
          at::scaled_dot_product_attention(by_head(queries), by_head(keys), by_head(values), bias,
                                           0, plainly_causal, attention.scale);
      outputs.push_back(heads.squeeze(0).transpose(0, 1).flatten(1));
    }
    return keep(at::cat(outputs));
  }

  Value activate(Value x, Activation activation) override {
    return keep(activated(get(x), activation));
  }

  Value gated(Value gate, Value x, Activation activation) override {
    return keep(activated(get(gate), activation) * get(x));
  }

  Value add(Value a, Value b) override { return keep(get(a) + get(b)); }

  Value join(Value a, Value b) override { return keep(at::cat({get(a), get(b)}, 1)); }

  at::Tensor get(Value value) const {
    const auto piece = pieces_.find({value.id, value.first, value.width});
    if (piece != pieces_.end()) return piece->second;
    return share_of(results_[value.id], 1, value.first, value.width);
  }

  Value keep(const at::Tensor& result) {
    const auto id = static_cast<int>(results_.size());
    results_.push_back(result);
    if (!uses_.empty() && uses_[id].cuts.size() > 2) cut_up(id);
    return {id, 0, static_cast<int>(result.size(1))};
  }

  // Views that are cut together join their gradients in one pass. Apart, each would fill a whole.
  void cut_up(int id) {
    Shape widths(uses_[id].cuts.size());
    std::adjacent_difference(uses_[id].cuts.begin(), uses_[id].cuts.end(), widths.begin());
    widths.erase(widths.begin());
    for (int first = 0; const at::Tensor& piece : results_[id].split_with_sizes(widths, 1)) {
      const auto width = static_cast<int>(piece.size(1));
      pieces_[{id, first, width}] = piece;
      first += width;
    }
  }

  const Batch& batch_;
  std::vector<ValueUse> uses_;
  std::vector<at::Tensor> results_;
  std::map<std::array<int, 3>, at::Tensor> pieces_;  // By id, first column and width.
  std::vector<Factors> factors_;
};

class TorchForm final : public Form {
public:
  explicit TorchForm(int threads) : threads_(threads) {}

  void run(const Program& program, const Batch& batch, const Tensor& input,
           const Tensor& output) override {
    use_threads(threads_);
    const at::AutoGradMode recording(false);
    to_torch(output).copy_(TorchOps(batch).run(program, to_torch(input)));
  }

private:
  int threads_;
};

}  // namespace

std::unique_ptr<Form> make_torch_form(int threads) { return std::make_unique<TorchForm>(threads); }

Tensor input_gradient(const Program& program, const Batch& batch, const Tensor& input,
                      const Tensor& output_gradient, const AdapterPart& adapter_gradient,
                      int threads) {
  use_threads(threads);
  const at::AutoGradMode recording(true);
  const at::Tensor x = to_torch(input).requires_grad_();
  TorchOps ops(batch, find_value_uses(program, static_cast<int>(input.size(1))));
  ops.run(program, x).backward(to_torch(output_gradient));
  ops.gather_gradients(adapter_gradient);
  Tensor gradient(DType::f32, input.shape());
  to_torch(gradient).copy_(x.grad());
  return gradient;
}

double cross_entropy(const Program& program, const Tensor& input, std::span<const TokenId> targets,
                     float weight, const Tensor& gradient, int threads) {
  use_threads(threads);
  const bool wants_gradient = !gradient.bytes().empty();
  const at::AutoGradMode recording(wants_gradient);
  const at::Tensor x = to_torch(input).requires_grad_(wants_gradient);
  const at::Tensor logits = TorchOps({}).run(program, x);
  const at::Tensor scores = logits.detach().log_softmax(1);
  const Rows rows = rows_of(scores);
  double total = 0;
  for (int row = 0; row < std::ssize(targets); ++row) total -= rows[row][targets[row]];
  if (!wants_gradient) return total;

  // The logits' gradient is the probabilities, less one at the target.
  scores.exp_();
  for (int row = 0; row < std::ssize(targets); ++row) rows[row][targets[row]] -= 1;
  logits.backward(scores);
  to_torch(gradient).copy_(x.grad()).mul_(weight);
  return total;
}

}  // namespace floret
