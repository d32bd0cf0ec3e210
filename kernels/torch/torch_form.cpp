#include <map>
#include <numeric>

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "kernels/torch/mixing.hpp"
#include "kernels/torch/pages.hpp"
#include "kernels/torch/positions.hpp"
#include "kernels/torch/transfer.hpp"
#include "kernels/torch/value_uses.hpp"
#include "kernels/torch/weights.hpp"

namespace floret {
namespace {

Rows rows_of(const at::Tensor& matrix) { return {matrix.data_ptr<float>(), matrix.stride(0)}; }

/// A view of all of a tensor would cost a copy on the way back.
at::Tensor share_of(const at::Tensor& whole, int dimension, int first, int count) {
  return count == whole.size(dimension) ? whole : whole.narrow(dimension, first, count);
}

at::Tensor activated(const at::Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::silu: return at::silu(x);
    case Activation::gelu: return at::gelu(x);
    case Activation::gelu_tanh: return at::gelu(x, "tanh");
    case Activation::relu: break;
  }
  return x.relu();
}

/// An update's matrices, as autograd knows them.
struct Factors {
  const PackedAdapter* adapter;
  int linear;
  at::Tensor down;
  at::Tensor up;
};

/// What all the programs that the same tokens go through have in common.
struct Passage {
  Positions positions;
  std::vector<Factors> factors;  ///< Only while gradients are recorded.
};

/// The ops of one run of a program.
class TorchOps final : Ops {
public:
  /// With `uses`, the run is only for its gradients, and its output is meaningless.
  TorchOps(Passage& passage, const TokenBatch& batch, std::vector<ValueUse> uses = {})
      : passage_(passage), batch_(batch), uses_(std::move(uses)) {}

  at::Tensor run(const Program& program, const at::Tensor& input) {
    return get(program(*this, keep(input)));
  }

private:
  Value linear(Value x, const Linear& linear) override {
    const bool is_needed = uses_.empty() || uses_[results_.size()].shapes_gradients;
    const at::Tensor y = apply_linear(linear, get(x), is_needed);
    for (const auto& [first, count, adapter] : batch_.adapted) {
      const Update* const update = adapter->update_of(linear);
      if (!update) continue;
      const at::Tensor down = matrix_of(update->down);
      const at::Tensor up = matrix_of(update->up);
      if (at::GradMode::is_enabled()) {
        passage_.factors.push_back(
            {adapter, linear.number, down.requires_grad_(), up.requires_grad_()});
      }
      share_of(y, 0, first, count).addmm_(share_of(get(x), 0, first, count).mm(down), up);
    }
    return keep(y);
  }

  Value norm(Value x, const Norm& norm) override { return keep(apply_norm(norm, get(x))); }

  Value rotary(Value x, const Rotary& rotary) override {
    return keep(passage_.positions.rotate(get(x), rotary, batch_));
  }

  Value attention(Value query, Value key, Value value, const Attention& attention) override {
    return keep(passage_.positions.attend(get(query), get(key), get(value), attention, batch_));
  }

  Value activate(Value x, Activation activation) override {
    return keep(activated(get(x), activation));
  }

  Value gated(Value gate, Value x, Activation activation) override {
    return keep(activated(get(gate), activation) * get(x));
  }

  Value add(Value a, Value b) override { return keep(get(a) + get(b)); }

  Value join(Value a, Value b) override { return keep(at::cat({get(a), get(b)}, 1)); }

  Value mix(Value x, Value scores, const Mixture& mixture) override {
    return keep(
        mix_experts(get(x), get(scores), mixture, batch_,
                    [&](const GatedMlp& expert, const TokenBatch& share, const at::Tensor& rows) {
                      return TorchOps(passage_, share).run(std::cref(expert), rows);
                    }));
  }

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

  Passage& passage_;
  const TokenBatch& batch_;
  std::vector<ValueUse> uses_;
  std::vector<at::Tensor> results_;
  std::map<std::array<int, 3>, at::Tensor> pieces_;  // By id, first column and width.
};

class TorchForm final : public Form {
public:
  TorchForm(int threads, DeviceName device) : threads_(threads), device_(device) {}

  std::unique_ptr<KvCache> make_cache(const KvLayout& layout, std::size_t pages) const override {
    return std::make_unique<TorchPages>(layout, pages, device_);
  }

  // The host only queues work until the last line.
  void run(std::span<const Stage> stages, const Tensor& input, const Tensor& output) override {
    use_threads(threads_);
    const at::AutoGradMode recording(false);
    on_device(device_, [&] {
      Passage passage{Positions(to_torch(device_))};
      at::Tensor x = upload(to_torch(input), to_torch(device_));
      for (const auto& [program, batch] : stages) {
        batch.for_each_prompted([&](int token, int position, int count, const PackedAdapter& part) {
          const Resident* const resident = part.resident_prompt();
          const at::Tensor prompt = resident ? resident->weight : to_torch(part.prompt());
          x.narrow(0, token, count).add_(prompt.narrow(0, position, count));
        });
        x = TorchOps(passage, batch).run(program, x);
      }
      to_torch(output).copy_(download(x));
    });
  }

private:
  int threads_;
  DeviceName device_;
};

}  // namespace

std::unique_ptr<Form> make_torch_form(int threads, DeviceName device) {
  return std::make_unique<TorchForm>(threads, device);
}

Tensor input_gradient(const Program& program, const TokenBatch& batch, const Tensor& input,
                      const Tensor& output_gradient, const AdapterPart& adapter_gradient,
                      int threads, DeviceName device) {
  use_threads(threads);
  const at::AutoGradMode recording(true);
  Tensor gradient = input.clone();  // It is the input until the end.
  batch.add_prompts(gradient);
  on_device(device, [&] {
    Passage passage{Positions(to_torch(device))};
    const at::Tensor x = upload(to_torch(gradient), to_torch(device)).requires_grad_();
    TorchOps(passage, batch, find_value_uses(program, static_cast<int>(input.size(1))))
        .run(program, x)
        .backward(upload(to_torch(output_gradient), x.device()));
    for (const auto& [adapter, linear, down, up] : passage.factors) {
      adapter->gather(linear, rows_of(download(down.grad())), rows_of(download(up.grad())),
                      adapter_gradient);
    }
    to_torch(gradient).copy_(download(x.grad()));
  });
  batch.for_each_prompted([&](int token, int, int count, const PackedAdapter&) {
    adapter_gradient.prompt().slice(0, count).add(gradient.slice(token, token + count));
  });
  return gradient;
}

double cross_entropy(const Program& program, const Tensor& input, std::span<const TokenId> targets,
                     float weight, const Tensor& gradient, int threads) {
  use_threads(threads);
  const bool wants_gradient = !gradient.bytes().empty();
  const at::AutoGradMode recording(wants_gradient);
  const at::Tensor x = to_torch(input).requires_grad_(wants_gradient);
  Passage passage{Positions(at::kCPU)};
  const at::Tensor logits = TorchOps(passage, {}).run(program, x);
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
