#include "client/sampler.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

using Candidates = std::vector<Sampler::Candidate>;

bool is_likelier(const Sampler::Candidate& a, const Sampler::Candidate& b) {
  return a.probability != b.probability ? a.probability > b.probability : a.id < b.id;
}

void normalise(Candidates& candidates) {
  double total = 0;
  for (const auto& candidate : candidates) total += candidate.probability;
  for (auto& candidate : candidates) candidate.probability /= total;
}

// Ties with the last one stay, as in transformers.
void keep_top(Candidates& candidates, int count) {
  Candidates ranked = candidates;
  std::ranges::nth_element(ranked, ranked.begin() + count - 1, is_likelier);
  const double least = ranked[count - 1].probability;
  std::erase_if(candidates, [&](const auto& candidate) { return candidate.probability < least; });
}

void keep_nucleus(Candidates& candidates, double mass) {
  // Tokens this unlikely cannot add up to the part that is cut, so they need no sorting.
  const double negligible = (1 - mass) / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const auto& each) { return each.probability < negligible / 2; });
  std::ranges::sort(candidates, is_likelier);
  std::size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && sum < mass; ++kept) {
    sum += candidates[kept].probability;
  }
  candidates.resize(kept);
}

TokenId likeliest(std::span<const float> logits) {
  return static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
}

}  // namespace

void Sampling::check() const {
  if (!std::isfinite(temperature) || temperature < 0) {
    refuse("the temperature must be 0 or more, not {}", temperature);
  }
  if (top_k < 0) refuse("top-k must be 0 or more, not {}", top_k);
  if (std::isnan(top_p) || top_p <= 0 || top_p > 1) {
    refuse("top-p must be above 0 and at most 1, not {}", top_p);
  }
}

Sampler::Sampler(Sampling settings) : settings_(settings), random_(settings.seed) {
  settings.check();
}

Candidates Sampler::distribution(std::span<const float> logits) const {
  const TokenId best = likeliest(logits);
  if (settings_.temperature == 0) return {{best, 1}};
  Candidates candidates;
  candidates.reserve(logits.size());
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    candidates.push_back(
        {id, std::exp((double{logits[id]} - logits[best]) / settings_.temperature)});
  }
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(logits)) {
    keep_top(candidates, settings_.top_k);
  }
  normalise(candidates);
  if (settings_.top_p < 1) {
    keep_nucleus(candidates, settings_.top_p);
    normalise(candidates);
  }
  return candidates;
}

TokenId Sampler::draw(std::span<const float> logits) {
  const Candidates candidates = distribution(logits);
  // The standard fixes the generator's output, but not that of its distributions.
  double rest = static_cast<double>(random_() >> 11U) * 0x1p-53;
  for (const auto& [id, probability] : candidates) {
    rest -= probability;
    if (rest < 0) return id;
  }
  return likeliest(logits);
}

double log_probability(std::span<const float> logits, TokenId id) {
  const float top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  return double{logits[id]} - top - std::log(total);
}

}  // namespace floret
