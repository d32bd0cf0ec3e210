#pragma once

#include <span>
#include <vector>

#include "runtime/adapter/adapter.hpp"
#include "runtime/model/model_shape.hpp"

namespace floret {

/// A text whose tokens from `first_target` on are to be predicted. The first never is.
struct Example {
  std::vector<TokenId> ids;
  int first_target = 1;

  int targets() const { return static_cast<int>(ids.size()) - first_target; }
};

/// The mean cross-entropy over all the targets of some examples, as a function of an adapter.
class Objective {
public:
  struct Slope {
    double loss = 0;
    Adapter gradient;
  };

  virtual ~Objective() = default;

  virtual double loss(const Adapter& adapter, std::span<const Example> examples) = 0;
  /// Refuses an adapter with LoRA on the embeddings or the head.
  virtual Slope slope(const Adapter& adapter, std::span<const Example> examples) = 0;
  /// [tokens, hidden]: the model's own vectors for these tokens, from which a prompt may start.
  virtual Tensor embeddings(std::span<const TokenId> ids) = 0;
};

}  // namespace floret
