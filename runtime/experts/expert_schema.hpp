#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/wire/encoding.hpp"

namespace floret {

/// What an expert takes and gives. Each shape starts with -1, which stands for the rows, and has
/// fixed sizes after that. Outputs are float32.
struct ExpertSchema {
  static constexpr std::size_t max_tensors = 8;  ///< Of inputs, and of outputs.

  std::string type;
  std::vector<TensorHeader> inputs;
  std::vector<TensorHeader> outputs;

  /// Refuses a schema that breaks these rules.
  void check() const;
  /// What a backward request holds: the inputs, and then a gradient for each output.
  std::vector<TensorHeader> backward_inputs() const;
  /// What it returns: a gradient for each float32 input.
  std::vector<TensorHeader> backward_outputs() const;

  bool operator==(const ExpertSchema&) const = default;
};

/// Refuses tensors that differ from these in number, type or shape, or from each other in their
/// rows. Returns the rows, of which there is at least one.
std::int64_t check_tensors(std::span<const Tensor> tensors, std::span<const TensorHeader> schema);

}  // namespace floret
