#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/adapter/adapter.hpp"

namespace floret {

/// An adapter after some steps, and all that AdamW remembers of them. A copy shares the values.
struct TrainingState {
  Adapter adapter;
  Adapter first_moment = adapter.zeros();
  Adapter second_moment = adapter.zeros();
  std::int64_t step = 0;
  /// The nodes' weight type, once it is known.
  std::optional<std::string> weights = std::nullopt;
};

/// One step of torch.optim.AdamW, with its default betas and epsilon.
void adamw_step(TrainingState& state, const Adapter& gradient, double rate, double weight_decay);

/// As torch's clip_grad_norm_, except that a limit of 0 is none. Returns the norm that it had.
double clip_gradient(Adapter& gradient, double max_norm);

/// `sum` gains `weight` times `term`, which has the same layout.
void add_scaled(Adapter& sum, const Adapter& term, float weight);

}  // namespace floret
