// tests/e2e compares adapters with peft. These show that batching them changes nothing.
#include "tests/kernels/harness.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

constexpr int length = 40;

TEST_CASE(
    "rows with different adapters, or none, share steps and get the bits that they get alone") {
  for (const std::string name : {"llama", "bloom", "gpt2"}) {
    for (const WeightType weights : {WeightType::f32, WeightType::int4}) {
      INFO(name, " ", name_of(weights));
      Loaded loaded(fixture(name), {weights, Kernels::tuned, 3});
      const std::array<BlockAdapters, 3> adapters{
          random_adapter(loaded.model, 5, 10), {}, random_adapter(loaded.model, 19, 20)};
      const Tensor input = random_tensor({length, loaded.model.shape().hidden_size}, 1);
      std::vector<Tensor> alone;
      std::vector<CachedRow> rows;
      for (const int which : {0, 1, 2, 2, 0}) {
        alone.push_back(
            loaded.engine.forward(loaded.blocks, input, std::array{length}, adapters.at(which)));
        rows.emplace_back(loaded.open_row(length)).adapters = adapters.at(which);
      }
      CHECK(largest_difference(alone[0], alone[1]) > 0.1);

      // The first cuts fall inside the prompts.
      for (const auto& [begin, end] : {std::pair{0, 3}, {3, 4}, {4, length}}) {
        std::vector<Tensor> wanted;
        for (std::size_t i = 0; i < rows.size(); ++i) {
          rows[i].position = begin;
          rows[i].count = end - begin;
          wanted.push_back(alone[i].slice(begin, end));
        }
        const Tensor batch = Tensor::concatenate(std::vector(rows.size(), input.slice(begin, end)));
        CHECK(
            same_bits(loaded.engine.step(loaded.blocks, batch, rows), Tensor::concatenate(wanted)));
      }
    }
  }
}

TEST_CASE("both forms apply an adapter alike") {
  for (const std::string name : {"llama", "bloom", "gpt2"}) {
    std::vector<Tensor> outputs;
    for (const Kernels kernels : {Kernels::tuned, Kernels::libtorch}) {
      Loaded loaded(fixture(name), {{}, kernels});
      const Tensor input = random_tensor({length, loaded.model.shape().hidden_size}, 1);
      outputs.push_back(loaded.engine.forward(loaded.blocks, input, std::array{3, length - 3},
                                              random_adapter(loaded.model, 5, 10)));
    }
    CHECK(largest_difference(outputs[0], outputs[1]) < 1e-4);
  }
}

TEST_CASE("an adapter's gradient is the sum of its rows', however many there are") {
  Loaded loaded(fixture("llama"));
  const HeldPart part = loaded.model.pack_adapter(0, random_part(loaded.model, 0, 4, 1));
  const Tensor row = random_tensor({2, loaded.model.shape().hidden_size}, 1);
  const auto gradient_of = [&](int rows) {
    const Tensor input = Tensor::concatenate(std::vector(rows, row));
    const Tensor gradient = random_tensor({part.values}, 2);
    loaded.engine.backward(*loaded.blocks[0], input, input, std::vector(rows, 2), {part.packed},
                           gradient);
    for (float& value : gradient.floats()) value /= static_cast<float>(rows);
    return gradient;
  };
  CHECK(largest_difference(gradient_of(70), gradient_of(1)) < 1e-4);
}

TEST_CASE("a part that does not fit its block is refused") {
  const Model model(open_checkpoint(fixture("llama")), {});
  const auto check = [&](const AdapterLayout& layout, const char* naming) {
    check_fails(Fault::mistake, naming, [&] { model.pack_adapter(1, AdapterPart(layout)); });
  };
  const LowRank fitting{"model.layers.1.mlp.up_proj", 84, 139, 2};
  check({0, 84, {{"model.layers.0.mlp.up_proj", 84, 139, 2}}}, "no layer");
  check({0, 84, {{fitting.layer, 84, 140, 2}}}, "139 outputs");
  check({0, 84, {fitting, fitting}}, "twice");
  check({3, 80}, "80 wide");
}

}  // namespace
}  // namespace floret::test
