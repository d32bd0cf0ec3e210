#include "kernels/ops/routing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace floret {

Choices choose_experts(const Mixture& mixture, Rows scores, int tokens) {
  Choices choices;
  std::vector<int> left;
  for (int token = 0; token < tokens; ++token) {
    const std::span<const float> row(scores[token], mixture.experts.size());
    const auto odds = [peak = std::ranges::max(row)](float score) {
      return std::exp(score - peak);
    };
    left.resize(row.size());
    std::iota(left.begin(), left.end(), 0);
    float total = 0;
    // Not by sorting, which a NaN would derail.
    for (int i = 0; i < mixture.chosen; ++i) {
      const auto best = std::ranges::max_element(left, {}, [&](int expert) { return row[expert]; });
      choices.experts.push_back(*best);
      total += choices.weights.emplace_back(odds(row[*best]));
      left.erase(best);
    }
    if (!mixture.renormalises) {
      for (const int expert : left) total += odds(row[expert]);
    }
    for (float& weight : std::span(choices.weights).last(mixture.chosen)) weight /= total;
  }
  return choices;
}

std::vector<ExpertShare> share_out(const Mixture& mixture, std::span<const std::int64_t> chosen,
                                   const TokenBatch& batch) {
  std::vector<ExpertShare> shares(mixture.experts.size());
  for (std::int64_t choice = 0; choice < std::ssize(chosen); ++choice) {
    ExpertShare& share = shares[chosen[choice]];
    share.expert = &mixture.experts[chosen[choice]];
    share.tokens.push_back(choice / mixture.chosen);
    share.choices.push_back(choice);
  }
  std::erase_if(shares, [](const ExpertShare& share) { return share.tokens.empty(); });
  for (ExpertShare& share : shares) {
    const auto row_of = [&](int token) {
      return static_cast<int>(std::ranges::lower_bound(share.tokens, token) - share.tokens.begin());
    };
    for (const auto& [first, count, adapter] : batch.adapted) {
      const int rows = row_of(first + count) - row_of(first);
      if (rows > 0) share.batch.adapted.push_back({row_of(first), rows, adapter});
    }
  }
  return shares;
}

}  // namespace floret
