#pragma once

#include <cstdint>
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

  /// Refuses settings that are out of range.
  void check() const;
};

/// Applies the temperature, then top-k, then top-p. A seed gives the same draws on any machine.
class Sampler {
public:
  struct Candidate {
    TokenId id;
    double probability;
  };

  explicit Sampler(Sampling settings);

  TokenId draw(std::span<const float> logits);
  /// What `draw` draws from.
  std::vector<Candidate> distribution(std::span<const float> logits) const;

private:
  Sampling settings_;
  std::mt19937_64 random_;
};

/// The first of them, if several tie.
TokenId likeliest(std::span<const float> logits);
/// The model's own, before any temperature.
double log_probability(std::span<const float> logits, TokenId id);

}  // namespace floret
