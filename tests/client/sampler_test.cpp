#include "client/sampler.hpp"

#include <algorithm>
#include <cmath>

#include <doctest/doctest.h>

namespace floret::test {

TEST_CASE("the likeliest token is the first of the highest, wherever that is") {
  for (const int size : {1, 15, 16, 17, 511, 512, 513, 1100}) {
    for (int place = 0; place < size; ++place) {
      std::vector<float> logits(size, -3);
      logits[place] = logits.back() = -2;
      REQUIRE(likeliest(logits) == place);
    }
  }
}

TEST_CASE("a log-probability keeps the weight of a long tail") {
  std::vector<float> logits(49'153, 12);
  logits[7] = 30;
  const double log_total = std::log1p(49'152 * std::exp(-18.0));
  CHECK(std::abs(log_probability(logits, 7) + log_total) < 1e-8);
  CHECK(std::abs(log_probability(logits, 49'152) + 18 + log_total) < 1e-8);
}

TEST_CASE("top-k keeps the tokens that tie with the last") {
  const std::vector<float> logits{1, 3, 0, 2, 2};
  std::vector<TokenId> ids;
  for (const auto& candidate : Sampler({.temperature = 1, .top_k = 2}).distribution(logits)) {
    ids.push_back(candidate.id);
  }
  CHECK(ids == std::vector<TokenId>{1, 3, 4});
}

}  // namespace floret::test
