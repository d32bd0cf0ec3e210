#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kernels/ops/packed_adapter.hpp"
#include "kernels/storage/kv_store.hpp"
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
struct Batch {
  std::vector<Segment> segments;
  KvStore* cache = nullptr;
  std::vector<Adapted> adapted;
};

/// A function written in ops, such as a block.
using Program = std::function<Value(Ops&, Value)>;

/// One way to compute every op.
class Form {
public:
  virtual ~Form() = default;

  /// Both tensors are float32 [tokens, width]. They may be the same one.
  virtual void run(const Program& program, const Batch& batch, const Tensor& input,
                   const Tensor& output) = 0;
};

class ThreadPool;

/// SIMD kernels that sum each element in one fixed order. The pool must outlive the form.
std::unique_ptr<Form> make_tuned_form(ThreadPool& pool);
/// LibTorch's operators: the reference.
std::unique_ptr<Form> make_torch_form(int threads);

/// The gradient of a program's input, by LibTorch. The batch has whole sequences, no cache and at
/// most one adapter, whose low ranks' gradients are added to `adapter_gradient`.
Tensor input_gradient(const Program& program, const Batch& batch, const Tensor& input,
                      const Tensor& output_gradient, const AdapterPart& adapter_gradient,
                      int threads);

/// The summed cross-entropy of the logits that a program makes of each row, by LibTorch.
/// Unless `gradient` is empty, it gets `weight` times the gradient of the input.
double cross_entropy(const Program& program, const Tensor& input, std::span<const TokenId> targets,
                     float weight, const Tensor& gradient, int threads);

}  // namespace floret
