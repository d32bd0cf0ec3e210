#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kernels/ops/ops.hpp"
#include "kernels/storage/kv_store.hpp"

namespace floret {

/// Consecutive tokens of one sequence.
struct Segment {
  int first_token = 0;  ///< Where they begin in the batch.
  int position = 0;
  int count = 0;
  const PageTable* pages = nullptr;
};

/// What attention and rotary need to know of the tokens that pass through one block.
struct Batch {
  std::vector<Segment> segments;
  KvStore* cache = nullptr;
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

/// The gradient of a program's input, by LibTorch. The batch has whole sequences and no cache.
Tensor input_gradient(const Program& program, const Batch& batch, const Tensor& input,
                      const Tensor& output_gradient, int threads);

}  // namespace floret
