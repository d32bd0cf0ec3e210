#pragma once

#include <span>
#include <vector>

#include "kernels/ops/feed_forward.hpp"
#include "kernels/ops/form.hpp"

namespace floret {

/// Each token's experts and their weights, one token's after another's.
struct Choices {
  std::vector<std::int64_t> experts;
  std::vector<float> weights;
};

/// Of two equal scores, the earlier expert's wins.
Choices choose_experts(const Mixture& mixture, Rows scores, int tokens);

/// The tokens that chose one expert, in order, as a batch of their own.
struct ExpertShare {
  const GatedMlp* expert = nullptr;
  std::vector<std::int64_t> tokens;
  std::vector<std::int64_t> choices;  ///< Which of all the choices brought each token.
  TokenBatch batch;
};

/// In the experts' order, and without those that no token chose.
std::vector<ExpertShare> share_out(const Mixture& mixture, std::span<const std::int64_t> chosen,
                                   const TokenBatch& batch);

}  // namespace floret
