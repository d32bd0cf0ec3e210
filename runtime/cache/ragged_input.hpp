#pragma once

#include <vector>

#include "runtime/base/tensor.hpp"
#include "runtime/cache/pages.hpp"

namespace floret {

/// Some rows' new tokens: [tokens, hidden], one row's after another's.
struct RaggedInput {
  std::vector<StepRow> rows;
  Tensor hidden;

  bool empty() const { return rows.empty(); }
  /// Removes the first tokens, at most so many, and returns them.
  RaggedInput take(int tokens);
};

}  // namespace floret
