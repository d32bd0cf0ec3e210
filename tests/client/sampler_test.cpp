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

TEST_CASE("a greedy draw takes the bias and the penalties into account, wherever the token is") {
  std::vector<float> logits(1100, 0);
  logits[511] = 5;
  logits[512] = 4;
  Sampler sampler({.presence_penalty = 1, .frequency_penalty = 1, .logit_bias = {{1099, 3}}});
  for (const TokenId expected : {511, 512, 511, 1099, 511, 512}) {
    CHECK(sampler.draw(logits) == expected);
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

// The distribution itself is compared with that of transformers, end to end.
TEST_CASE("draws follow the distribution, and never leave the nucleus") {
  std::vector<float> logits(1100);
  for (std::size_t id = 0; id < logits.size(); ++id)
    logits[id] = 4 * std::sin(static_cast<float>(id));
  for (const std::size_t id : {3, 600, 1099}) logits[id] = 8 + static_cast<float>(id) / 1000;
  for (const double top_p : {1.0, 0.7, 0.2, 1e-9}) {
    constexpr int draws = 20'000;
    Sampler sampler({.temperature = 1.3, .top_p = top_p});
    std::map<TokenId, int> counts;
    for (int i = 0; i < draws; ++i) ++counts[sampler.draw(logits)];
    for (const auto& [id, probability] : sampler.distribution(logits)) {
      const double expected = draws * probability;
      CHECK(std::abs(counts[id] - expected) < 5 * std::sqrt(expected) + 3);
      counts.erase(id);
    }
    CHECK(counts.empty());
  }
}

TEST_CASE("a draw keeps to what is allowed, however unlikely") {
  const std::vector<float> logits{500, -500, 0, -501};
  for (const double temperature : {0.0, 1.0}) {
    Sampler sampler({.temperature = temperature, .top_p = 0.5});
    for (int i = 0; i < 20; ++i)
      CHECK(sampler.draw(logits, [](TokenId id) { return id % 2 == 1; }) == 1);
  }
}

}  // namespace floret::test
