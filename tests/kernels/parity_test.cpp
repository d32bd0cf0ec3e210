// Every fixture against what transformers computed from it.
#include <algorithm>

#include "tests/kernels/harness.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

constexpr int tokens = 70;
const std::vector<int> lengths{tokens, tokens};

std::vector<std::string> all_fixtures() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("llama").parent_path())) {
    if (std::filesystem::exists(entry.path() / "expected"))
      names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

void check_inference(const std::string& name, Kernels kernels) {
  CAPTURE(name);
  Loaded loaded(fixture(name), {WeightType::f32, kernels, 2});
  const Tensor output = loaded.engine.forward(loaded.blocks, expected(name, "input"), lengths);
  CHECK(largest_difference(output, expected(name, "output")) < 1e-4);

  // A prompt in two chunks, and then a token at a time.
  const std::vector<TokenId> ids = expected_ids(name);
  const Tensor logits = expected(name, "logits");
  CachedRow row = loaded.open_row(tokens);
  for (const int end : {29, 62, 63, 64, 65, tokens}) {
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
                                  expected(name, "output_gradient"), lengths);
  };
  CHECK(largest_difference(gradient({}), gradient({WeightType::f32})) < 1e-6);
}

}  // namespace
}  // namespace floret::test
