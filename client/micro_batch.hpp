#pragma once

#include "kernels/engine.hpp"
#include "runtime/training/objective.hpp"

namespace floret {

/// Some examples side by side, each behind the adapter's prompt, and what the ends compute of them.
class MicroBatch {
public:
  /// As few as have at most `tokens` each, where the examples allow it, and of even size.
  static std::vector<MicroBatch> cut(std::span<const Example> examples, const Tensor& prompt,
                                     int tokens);

  const std::vector<int>& lengths() const { return lengths_; }

  /// The first block's input.
  Tensor embed(Engine& engine, const Ends& ends) const;
  /// The summed cross-entropy, from the last block's output. Unless `gradient` is empty, the rows
  /// of it that predict a target get `weight` times that output's gradient.
  double loss(Engine& engine, const Ends& ends, const Tensor& output, float weight = 1,
              const Tensor& gradient = {}) const;
  /// Adds the prompt's gradient to `sum`, given that of the first block's input.
  void add_prompt_gradient(Engine& engine, const Ends& ends, const Tensor& input_gradient,
                           const Tensor& sum) const;

private:
  MicroBatch(std::span<const Example> examples, Tensor prompt);

  template <class Action>
  void for_each_row(Action action) const;

  std::span<const Example> examples_;
  Tensor prompt_;
  std::vector<int> lengths_;
};

}  // namespace floret
