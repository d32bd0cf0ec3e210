#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kernels/ops/packed_adapter.hpp"
#include "kernels/storage/kv_store.hpp"
#include "runtime/model/device_name.hpp"
#include "runtime/model/model_shape.hpp"

namespace floret {

/// Consecutive tokens of one sequence.
struct Segment {
  int first_token = 0;  ///< Where they begin in the batch.
  int position = 0;
  int count = 0;
  const PageTable* pages = nullptr;
};

/// Consecutive tokens that have one adapter.
struct Adapted {
  int first_token = 0;
  int count = 0;
  const PackedAdapter* adapter = nullptr;
};

/// What the ops need to know of the tokens that pass through one block.
struct TokenBatch {
  std::vector<Segment> segments;
  KvCache* cache = nullptr;  ///< One that the form made.
  std::vector<Adapted> adapted;

  /// Calls `action(first_token, position, count, adapter)` for the tokens that lie under a prompt.
  template <class Action>
  void for_each_prompted(Action action) const {
    for (const auto& [first, count, adapter] : adapted) {
      for (const Segment& segment : segments) {
        const int under =
            std::min(segment.count, adapter->layout().prompt_length - segment.position);
        if (under > 0 && segment.first_token >= first && segment.first_token < first + count) {
          action(segment.first_token, segment.position, under, *adapter);
        }
      }
    }
  }

  void add_prompts(const Tensor& hidden) const {
    for_each_prompted([&](int token, int position, int count, const PackedAdapter& adapter) {
      hidden.slice(token, token + count).add(adapter.prompt().slice(position, position + count));
    });
  }
};

/// A function written in ops, such as a block.
using Program = std::function<Value(Ops&, Value)>;

struct Stage {
  Program program;
  TokenBatch batch;
};

/// One way to compute every op.
class Form {
public:
  virtual ~Form() = default;

  virtual std::unique_ptr<KvCache> make_cache(const KvLayout& layout, std::size_t pages) const = 0;

  /// Takes the same tokens through one stage after another. A stage's deep prompts may be added to
  /// its input in place. Both tensors are float32 [tokens, width], and may be the same one.
  virtual void run(std::span<const Stage> stages, const Tensor& input, const Tensor& output) = 0;

  void run(const Program& program, const TokenBatch& batch, const Tensor& input,
           const Tensor& output) {
    const Stage stage{program, batch};
    run({&stage, 1}, input, output);
  }
};

class ThreadPool;

/// SIMD kernels that sum each element in one fixed order. The pool must outlive the form.
std::unique_ptr<Form> make_tuned_form(ThreadPool& pool);
/// LibTorch's operators: the reference, and what a GPU runs.
std::unique_ptr<Form> make_torch_form(int threads, DeviceName device = {});

/// The gradient of a program's input, by LibTorch. The batch has whole sequences, no cache and at
/// most one adapter, whose gradients are added to `adapter_gradient`.
Tensor input_gradient(const Program& program, const TokenBatch& batch, const Tensor& input,
                      const Tensor& output_gradient, const AdapterPart& adapter_gradient,
                      int threads, DeviceName device = {});

/// The summed cross-entropy of the logits that a program makes of each row, by LibTorch.
/// Unless `gradient` is empty, it gets `weight` times the gradient of the input.
double cross_entropy(const Program& program, const Tensor& input, std::span<const TokenId> targets,
                     float weight, const Tensor& gradient, int threads);

}  // namespace floret
