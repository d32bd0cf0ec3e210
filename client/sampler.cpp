#include "client/sampler.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "kernels/simd/instruction_set.hpp"
#include "runtime/base/error.hpp"

namespace floret {
namespace {

using Candidates = std::vector<Sampler::Candidate>;

constexpr float lowest = -std::numeric_limits<float>::infinity();
// Logits are searched this many at a time.
constexpr std::size_t stretch = 512;
// Below it, scaled logits are too coarse as floats.
constexpr double least_float_temperature = 0.01;

bool is_likelier(const Sampler::Candidate& a, const Sampler::Candidate& b) {
  return a.probability != b.probability ? a.probability > b.probability : a.id < b.id;
}

void normalise(Candidates& candidates) {
  double total = 0;
  for (const auto& candidate : candidates) total += candidate.probability;
  for (auto& candidate : candidates) candidate.probability /= total;
}

/// The logit of the `count`th likeliest token.
float least_of_top(std::span<const float> logits, int count) {
  std::vector<float> top(count);
  std::ranges::partial_sort_copy(logits, top, std::greater());
  return top.back();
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

/// Folds values into independent lanes, so that no operation waits for the one before it.
template <class Result, class Fold, class Map = std::identity>
Result fold_in_lanes(std::span<const float> values, Result start, Fold fold, Map map = {}) {
  constexpr std::size_t width = 16;
  std::array<Result, width> lanes;
  lanes.fill(start);
  for (; values.size() >= width; values = values.subspan(width)) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < width; ++i) lanes[i] = fold(lanes[i], map(values[i]));
  }
  Result result = std::accumulate(lanes.begin(), lanes.end(), start, fold);
  for (const float value : values) result = fold(result, map(value));
  return result;
}

float highest(std::span<const float> values) {
  return fold_in_lanes(values, lowest, [](float a, float b) { return std::max(b, a); });
}

/// Replaces logits with weights that are proportional to their probabilities. The greatest is 1.
void exponentiate(std::span<float> logits, double temperature) {
  static const InstructionSet& loops = choose_instruction_set();
  // The total that this returns is a float, in which a long tail would be lost.
  loops.exponentiate(logits.data(), static_cast<int>(logits.size()),
                     static_cast<float>(1 / temperature), 0, 0);
}

double sum_above(std::span<const float> weights, float floor) {
  return fold_in_lanes(weights, 0.0, std::plus(),
                       [=](float each) { return each > floor ? each : 0; });
}

/// The token at which the weights above `floor` have added up to more than `mass`.
TokenId token_at(std::span<const float> weights, float floor, double mass) {
  for (std::size_t first = 0; first < weights.size(); first += stretch) {
    const auto part = weights.subspan(first, std::min(stretch, weights.size() - first));
    if (const double sum = sum_above(part, floor); sum <= mass) {
      mass -= sum;
      continue;
    }
    for (const float& weight : part) {
      if (weight > floor) mass -= weight;
      if (mass < 0) return static_cast<TokenId>(&weight - weights.data());
    }
  }
  return likeliest(weights);
}

/// Applies the bias and the penalties to the logits of the tokens from `first` on.
void adjust(std::span<float> logits, TokenId first, const Sampling& settings,
            const std::map<TokenId, int>& times_drawn) {
  const auto among_these = [&](const auto& by_id) {
    return std::ranges::subrange(by_id.lower_bound(first),
                                 by_id.lower_bound(first + static_cast<TokenId>(logits.size())));
  };
  for (const auto& [id, bias] : among_these(settings.logit_bias)) {
    logits[id - first] += static_cast<float>(bias);
  }
  for (const auto& [id, times] : among_these(times_drawn)) {
    logits[id - first] -=
        static_cast<float>(settings.presence_penalty + settings.frequency_penalty * times);
  }
}

/// A stretch at a time, since a whole copy for each of many answers would not stay in the cache.
TokenId likeliest_adjusted(std::span<const float> logits, const Sampling& settings,
                           const std::map<TokenId, int>& times_drawn) {
  std::array<float, stretch> copy{};
  TokenId best = 0;
  float top = lowest;
  for (TokenId first = 0; first < std::ssize(logits); first += stretch) {
    const auto part = std::span(copy).first(std::min(stretch, logits.size() - first));
    std::ranges::copy(logits.subspan(first, part.size()), part.begin());
    adjust(part, first, settings, times_drawn);
    if (const float peak = highest(part); peak > top) {
      top = peak;
      best = first + likeliest(part);
    }
  }
  return best;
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

Sampler::Sampler(Sampling settings) : settings_(std::move(settings)), random_(settings_.seed) {
  settings_.check();
}

Candidates Sampler::distribution(std::span<const float> logits) const {
  const TokenId best = likeliest(logits);
  if (settings_.temperature == 0) return {{best, 1}};
  const bool has_top_k = settings_.top_k > 0 && settings_.top_k < std::ssize(logits);
  // Ties with the last one stay, as in transformers.
  const float least = has_top_k ? least_of_top(logits, settings_.top_k) : lowest;
  Candidates candidates;
  candidates.reserve(has_top_k ? settings_.top_k : logits.size());
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] < least) continue;
    candidates.push_back(
        {id, std::exp((double{logits[id]} - logits[best]) / settings_.temperature)});
  }
  normalise(candidates);
  if (settings_.top_p < 1) {
    keep_nucleus(candidates, settings_.top_p);
    normalise(candidates);
  }
  return candidates;
}

TokenId Sampler::draw(std::span<const float> logits, const std::function<bool(TokenId)>& allows) {
  for (const auto& [id, bias] : settings_.logit_bias) {
    if (id < 0 || id >= std::ssize(logits)) refuse("logit_bias: there is no token {}", id);
  }
  const auto pick_from_all = [&] {
    if (settings_.logit_bias.empty() && times_penalised_.empty()) return pick(logits);
    return settings_.temperature == 0 ? likeliest_adjusted(logits, settings_, times_penalised_)
                                      : pick(adjusted(logits));
  };
  // Most draws are allowed, so the whole vocabulary need not be asked about, unless what is
  // forbidden would take up places in the top-k or the nucleus.
  const bool cuts = settings_.temperature > 0 && (settings_.top_k > 0 || settings_.top_p < 1);
  const bool masks_first = allows && cuts;
  TokenId drawn = masks_first ? 0 : pick_from_all();
  if (masks_first || (allows && !allows(drawn))) {
    const std::span<float> masked = adjusted(logits);
    for (TokenId id = 0; id < std::ssize(masked); ++id) {
      if (!allows(id)) masked[id] = lowest;
    }
    if (highest(masked) == lowest) refuse("the model has no token that could come next");
    drawn = pick(masked);
  }
  if (settings_.presence_penalty != 0 || settings_.frequency_penalty != 0)
    ++times_penalised_[drawn];
  return drawn;
}

std::span<float> Sampler::adjusted(std::span<const float> logits) {
  scratch_.assign(logits.begin(), logits.end());
  adjust(scratch_, 0, settings_, times_penalised_);
  return scratch_;
}

// The standard fixes the generator's output, but not that of its distributions.
double Sampler::next_fraction() { return static_cast<double>(random_() >> 11U) * 0x1p-53; }

// Sorting a vocabulary would take longer than the head does. So it draws from all of it, and again
// from the likelier tokens for as long as those alone make up the nucleus.
TokenId Sampler::pick_without_sorting(std::span<const float> logits) {
  weights_.assign(logits.begin(), logits.end());
  exponentiate(weights_, settings_.temperature);
  float floor = 0;
  double mass = sum_above(weights_, floor);
  for (const double nucleus = settings_.top_p * mass;;) {
    const TokenId id = token_at(weights_, floor, next_fraction() * mass);
    if (settings_.top_p == 1) return id;
    floor = weights_[id];
    mass = sum_above(weights_, floor);
    if (mass == 0 || mass < nucleus) return id;
  }
}

TokenId Sampler::pick(std::span<const float> logits) {
  if (settings_.top_k == 0 && settings_.temperature >= least_float_temperature) {
    return pick_without_sorting(logits);
  }
  const Candidates candidates = distribution(logits);
  double rest = next_fraction();
  for (const auto& [id, probability] : candidates) {
    rest -= probability;
    if (rest < 0) return id;
  }
  return likeliest(logits);
}

TokenId likeliest(std::span<const float> logits) {
  std::span<const float> best = logits.first(1);
  float top = lowest;
  for (std::size_t first = 0; first < logits.size(); first += stretch) {
    const auto part = logits.subspan(first, std::min(stretch, logits.size() - first));
    if (const float peak = highest(part); peak > top) {
      top = peak;
      best = part;
    }
  }
  return static_cast<TokenId>(&*std::ranges::max_element(best) - logits.data());
}

std::vector<TokenId> likeliest(std::span<const float> logits, int count) {
  std::vector<TokenId> top(std::min<std::size_t>(count, logits.size()));
  std::ranges::partial_sort_copy(
      std::views::iota(0, static_cast<TokenId>(logits.size())), top,
      [&](TokenId a, TokenId b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  return top;
}

double log_probability(std::span<const float> logits, TokenId id) {
  return logits[id] - log_sum_exp(logits);
}

double log_sum_exp(std::span<const float> logits) {
  std::vector<float> weights(logits.begin(), logits.end());
  exponentiate(weights, 1);
  const double total = fold_in_lanes(weights, 0.0, std::plus());
  return highest(logits) + std::log(total);
}

}  // namespace floret
