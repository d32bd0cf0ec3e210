// Every fixture against what transformers computed from it.
#include <algorithm>
#include <cmath>

#include "runtime/base/median.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

/// Those of the two sequences in a fixture's "input".
std::vector<int> lengths_of(const std::string& name) {
  const auto tokens = static_cast<int>(expected_ids(name).size());
  return {tokens, tokens};
}

void check_inference(const std::string& name, Kernels kernels) {
  CAPTURE(name);
  Loaded loaded(fixture(name), {WeightType::f32, kernels, 2});
  const std::vector<int> lengths = lengths_of(name);
  const Tensor output = loaded.engine.forward(loaded.blocks, expected(name, "input"), lengths);
  CHECK(largest_difference(output, expected(name, "output")) < 1e-4);

  // A prompt in two chunks, a token at a time, and a last chunk.
  const int tokens = lengths.front();
  const std::vector<TokenId> ids = expected_ids(name);
  const Tensor logits = expected(name, "logits");
  CachedRow row = loaded.open_row(tokens);
  for (const int end : {29, tokens - 8, tokens - 7, tokens - 6, tokens - 5, tokens}) {
    row.position += row.count;
    row.count = end - row.position;
    Tensor hidden = loaded.engine.embed(
        *loaded.ends, std::span(ids).subspan(row.position, row.count), row.position);
    hidden = loaded.engine.step(loaded.blocks, hidden, {&row, 1});
    CHECK(largest_difference(loaded.engine.logits(*loaded.ends, hidden),
                             logits.slice(row.position, end)) < 1e-3);
  }
}

TEST_CASE("the tuned form matches transformers") {
  for (const std::string& set : instruction_sets()) {
    CAPTURE(set);
    const ForcedInstructionSet forced(set);
    for (const std::string& name : all_fixtures()) check_inference(name, Kernels::tuned);
  }
}

TEST_CASE("the LibTorch form matches transformers") {
  for (const std::string& name : all_fixtures()) check_inference(name, Kernels::libtorch);
}

TEST_CASE("input gradients match transformers") {
  for (const std::string& name : all_fixtures()) {
    const std::vector<int> lengths = lengths_of(name);
    for (const Kernels kernels : {Kernels::tuned, Kernels::libtorch}) {
      CAPTURE(name);
      Loaded loaded(fixture(name), {WeightType::f32, kernels});
      std::vector<Tensor> inputs{expected(name, "input")};
      for (const auto& block : loaded.blocks) {
        inputs.push_back(loaded.engine.forward({&block, 1}, inputs.back(), lengths));
      }
      Tensor gradient = expected(name, "output_gradient");
      for (std::size_t i = loaded.blocks.size(); i-- > 0;) {
        gradient = loaded.engine.backward(*loaded.blocks[i], inputs[i], gradient, lengths);
      }
      CHECK(largest_difference(gradient, expected(name, "input_gradient")) < 1e-4);
    }
  }
}

/// The size of a row's difference as a share of the row's own. It is the median row's, since any
/// rounding sends a few tokens to other experts.
double relative_error(const Tensor& actual, const Tensor& wanted) {
  std::vector<double> shares;
  for (std::int64_t row = 0; row < wanted.size(0); ++row) {
    double errors = 0;
    double squares = 0;
    for (std::int64_t i = row * wanted.size(1); i < (row + 1) * wanted.size(1); ++i) {
      errors += std::pow(actual.floats()[i] - wanted.floats()[i], 2);
      squares += std::pow(wanted.floats()[i], 2);
    }
    REQUIRE(std::isfinite(errors));
    shares.push_back(std::sqrt(errors / squares));
  }
  return median(shares);
}

TEST_CASE("every weight type stays near transformers, in both forms") {
  for (const std::string name : {"qwen2", "qwen3", "mistral", "mixtral", "mixtral-fused",
                                 "qwen3_moe", "qwen3_moe-options", "falcon", "falcon-one-norm"}) {
    for (const auto& [weights, limit] : {std::pair{WeightType::f16, 0.003},
                                         {WeightType::bf16, 0.03},
                                         {WeightType::int8, 0.06},
                                         {WeightType::int4, 0.35}}) {
      for (const Kernels kernels : {Kernels::tuned, Kernels::libtorch}) {
        INFO(name, " ", name_of(weights));
        Loaded loaded(fixture(name), {weights, kernels});
        CHECK(relative_error(loaded.logits(expected_ids(name)), expected(name, "logits")) < limit);
      }
    }
  }
}

TEST_CASE("16-bit checkpoints lose only the rounding of their cache") {
  for (const std::string name : {"llama-bf16", "llama-f16"}) {
    for (const Kernels kernels : {Kernels::tuned, Kernels::libtorch}) {
      CAPTURE(name);
      Loaded loaded(fixture(name), {.kernels = kernels});
      // Float16 keeps 11 bits, and these logits reach about 3.
      CHECK(largest_difference(loaded.logits(expected_ids(name)), expected(name, "logits")) < 3e-3);
    }
  }
}

TEST_CASE("a gradient through 16-bit weights is that through the same weights as float32") {
  const std::string name = "llama-bf16";
  const auto gradient = [&](ComputeOptions options) {
    Loaded loaded(fixture(name), options);
    return loaded.engine.backward(*loaded.blocks[0], expected(name, "input"),
                                  expected(name, "output_gradient"), lengths_of(name));
  };
  CHECK(largest_difference(gradient({}), gradient({WeightType::f32})) < 1e-6);
}

}  // namespace
}  // namespace floret::test
