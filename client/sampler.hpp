#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <span>
#include <vector>

#include "runtime/model/model_shape.hpp"

namespace floret {

struct Sampling {
  double temperature = 0;  ///< 0 is greedy.
  int top_k = 0;           ///< 0 keeps every token.
  double top_p = 1;
  std::uint64_t seed = 0;
  /// Taken off the logit of a token that has been drawn: once, and for each time.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::map<TokenId, double> logit_bias;

  /// Refuses settings that are out of range.
  void check() const;
};

/// Applies the bias and the penalties, then the temperature, then top-k, then top-p. A seed gives
/// the same draws on any machine.
class Sampler {
public:
  struct Candidate {
    TokenId id;
    double probability;
  };

  explicit Sampler(Sampling settings);

  /// Of the tokens that `allows` admits, if it is given.
  TokenId draw(std::span<const float> logits, const std::function<bool(TokenId)>& allows = {});
  /// What `draw` draws from, without bias or penalties.
  std::vector<Candidate> distribution(std::span<const float> logits) const;

private:
  std::span<float> adjusted(std::span<const float> logits);
  TokenId pick(std::span<const float> logits);
  TokenId pick_without_sorting(std::span<const float> logits);
  double next_fraction();

  Sampling settings_;
  std::mt19937_64 random_;
  std::map<TokenId, int> times_penalised_;
  std::vector<float> scratch_;
  std::vector<float> weights_;
};

/// The first of them, if several tie.
TokenId likeliest(std::span<const float> logits);
/// The first so many, likeliest first.
std::vector<TokenId> likeliest(std::span<const float> logits, int count);
/// What turns a logit into a log-probability, once subtracted.
double log_sum_exp(std::span<const float> logits);
/// The model's own, before any temperature.
double log_probability(std::span<const float> logits, TokenId id);

}  // namespace floret
