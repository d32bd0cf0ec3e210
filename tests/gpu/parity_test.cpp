// What the simulated GPU computes, against transformers and against the CPU.
#include "tests/gpu/on_gpu.hpp"

namespace floret::test {
namespace {

void check_against_transformers(const std::string& name, int gpu) {
  CAPTURE(name);
  Loaded loaded(fixture(name), on_gpu(WeightType::f32, gpu));
  const Tensor input = expected(name, "input");
  const Tensor output = expected(name, "output");
  const auto tokens = static_cast<int>(input.size(0) / 2);
  const std::array lengths{tokens, tokens};

  std::vector<Tensor> inputs{input};
  for (const auto& block : loaded.blocks) {
    inputs.push_back(loaded.engine.forward({&block, 1}, inputs.back(), lengths));
  }
  CHECK(largest_difference(inputs.back(), output) < 1e-4);
  Tensor gradient = expected(name, "output_gradient");
  for (std::size_t i = loaded.blocks.size(); i-- > 0;) {
    gradient = loaded.engine.backward(*loaded.blocks[i], inputs[i], gradient, lengths);
  }
  CHECK(largest_difference(gradient, expected(name, "input_gradient")) < 1e-4);

  // A prompt in two chunks, a token at a time, and a last chunk.
  const CachedRow row = loaded.open_row(tokens);
  for (int begin = 0; const int end : {29, tokens - 7, tokens - 6, tokens - 5, tokens}) {
    CHECK(largest_difference(loaded.step(row, input, begin, end), output.slice(begin, end)) < 1e-4);
    begin = end;
  }
}

TEST_CASE("a GPU matches transformers") {
  for (const std::string& name : all_fixtures()) check_against_transformers(name, 0);
}

TEST_CASE("so does the second GPU, and it leaves the first alone") {
  simulated::gpu(0).take_activity();
  check_against_transformers("mixtral", 1);
  CHECK(simulated::gpu(0).take_activity().operators == 0);
}

/// The outputs of ragged steps and of a forward pass, and the gradients of a backward pass.
std::vector<Tensor> results_with_adapters(const std::string& name, const ComputeOptions& options) {
  Loaded loaded(fixture(name), options);
  const BlockAdapters adapter = random_adapter(loaded.model, 5, 10);
  const BlockAdapters other = random_adapter(loaded.model, 19, 20);
  std::vector<CachedRow> rows(4);
  for (CachedRow& row : rows) row = loaded.open_row(64);
  rows[0].adapters = rows[3].adapters = adapter;
  rows[2].adapters = other;
  std::vector<Tensor> results;
  // The first cuts fall inside the prompts.
  for (const std::array counts : {std::array{3, 40, 7, 7}, {1, 1, 1, 1}, {30, 1, 1, 17}}) {
    results.push_back(step_on(loaded, rows, counts));
  }

  const std::array lengths{3, 17, 17};
  const Tensor input = tokens_for(loaded, 37);
  results.push_back(loaded.engine.forward(loaded.blocks, input, lengths, adapter));
  const HeldPart part = loaded.model.pack_adapter(0, random_part(loaded.model, 0, 5, 10));
  results.push_back(random_tensor({part.values}, 2));
  results.push_back(loaded.engine.backward(*loaded.blocks[0], input, tokens_for(loaded, 37, 3),
                                           lengths, {part.packed}, results.back()));
  return results;
}

TEST_CASE("ragged batches with LoRA and deep prompts come out as on the CPU, in each weight type") {
  for (const std::string& name : varied_fixtures) {
    for (const WeightType weights : weight_types) {
      INFO(name, " ", name_of(weights));
      const auto wanted = results_with_adapters(name, {weights, Kernels::libtorch});
      const auto results = results_with_adapters(name, on_gpu(weights));
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        CAPTURE(i);
        // The other types have a float16 cache, in which the least difference can turn a rounding.
        CHECK(largest_difference(results[i], wanted[i]) <
              (weights == WeightType::f32 ? 1e-4 : 3e-3));
      }
    }
  }
}

TEST_CASE("a copy of a GPU's page continues as the page does") {
  Loaded loaded(fixture("llama"), on_gpu());
  const CachedRow row = loaded.open_row(page_tokens);
  const CachedRow fork = loaded.open_row(page_tokens);
  loaded.step(row, expected("llama", "input"), 0, 9);
  for (std::size_t i = 0; i < row.tables.size(); ++i) {
    loaded.engine.copy_page(row.tables[i][0], fork.tables[i][0]);
    loaded.engine.release_pages(row.tables[i]);
  }
  CHECK(largest_difference(loaded.step(fork, expected("llama", "input"), 9, 12),
                           expected("llama", "output").slice(9, 12)) < 1e-4);
}

}  // namespace
}  // namespace floret::test
