#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/adapter/adapter.hpp"

namespace floret {

/// A parameter of a mixture in transformers 5, which stacks the matrices of all its experts.
/// PEFT adapts it whole, and Floret each of its layers.
struct Stack {
  std::string module;     ///< Such as "model.layers.3.mlp.experts".
  std::string parameter;  ///< Such as "gate_up_proj".
  /// Each expert's layers, whose outputs follow one another. A router counts as one expert.
  std::vector<std::vector<Layer>> experts;
  /// The module that its factors are saved under.
  Layer wrapper;

  std::string name() const { return module + '.' + parameter; }
  bool holds(std::string_view layer) const;
};

/// Whether it is a router, or a matrix of an expert.
bool is_in_mixture(const Layer& layer);

/// Those of a block that `is_adapted` picks.
std::vector<Stack> stacks_of(std::span<const Layer> block,
                             const std::function<bool(const Stack&)>& is_adapted);

}  // namespace floret
