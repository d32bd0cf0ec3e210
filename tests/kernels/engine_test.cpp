#include <limits>

#include "tests/kernels/harness.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

constexpr int hidden_size = 57;

struct Gpt2 : Loaded {
  Gpt2() : Loaded(fixture("gpt2")) {}

  void check_step_refused(const CachedRow& row, std::string_view naming) {
    check_fails(Fault::mistake, naming, [&] { engine.step(blocks, input, {&row, 1}); });
  }

  Tensor input = random_tensor({3, hidden_size}, 1);
};

TEST_CASE_FIXTURE(Gpt2, "a step's rows are checked") {
  const std::vector<PageTable> tables = open_row(32).tables;
  check_step_refused({254, 3, tables}, "position 254 do not fit the model's context of 256");
  check_step_refused({-1, 3, tables}, "position -1");
  check_step_refused({std::numeric_limits<int>::max(), 3, tables}, "context of 256");
  check_step_refused({0, 0, tables}, "0 tokens");
  check_step_refused({0, 2, tables}, "[3, 57], but must be f32 [2, 57]");
  check_step_refused({30, 3, tables}, "33 positions need 2");
  check_step_refused({0, 3, {{0}}}, "1 page tables, but the pass has 4 blocks");
  check_step_refused({0, 3, {{0}, {1}, {256}, {2}}}, "page 256");
  check_fails(Fault::mistake, "page 256", [&] { engine.copy_page(0, 256); });
  check_fails(Fault::mistake, "page 999", [&] { engine.release_pages(std::vector<PageId>{999}); });
  check_fails(Fault::mistake, "limit", [&] { Engine(model, std::size_t{1} << 60U); });
}

TEST_CASE_FIXTURE(Gpt2, "lengths and shapes are checked") {
  check_fails(Fault::mistake, "-1 tokens",
              [&] { engine.forward(blocks, input, std::vector{4, -1}); });
  check_fails(Fault::mistake, "257 tokens", [&] { forward(random_tensor({257, hidden_size}, 1)); });
  check_fails(Fault::mistake, "[3, 58]", [&] { forward(random_tensor({3, 58}, 1)); });
  check_fails(Fault::mistake, "are f16", [&] { forward(Tensor(DType::f16, input.shape())); });
  check_fails(Fault::mistake, "[2, 57]",
              [&] { engine.backward(*blocks[0], input, input.slice(0, 2), std::vector{3}); });
  check_fails(Fault::mistake, "[171]", [&] { engine.logits(*ends, input.reshape({171})); });
}

TEST_CASE_FIXTURE(Gpt2, "token ids and their positions are checked") {
  check_fails(Fault::mistake, "211 is outside the model's vocabulary of 211",
              [&] { engine.embed(*ends, std::vector{0, 211}, 0); });
  check_fails(Fault::mistake, "id -1", [&] { engine.embed(*ends, std::vector{-1}, 0); });
  check_fails(Fault::mistake, "context of 256",
              [&] { engine.embed(*ends, std::vector{1, 2}, 255); });
  CHECK(engine.embed(*ends, std::vector{210}, 255).shape() == Shape{1, hidden_size});
}

TEST_CASE_FIXTURE(Gpt2, "another model's weights are refused") {
  const Loaded llama(fixture("llama"));
  check_fails(Fault::mistake, "another model",
              [&] { engine.forward(llama.blocks, input, std::vector{3}); });
  check_fails(Fault::mistake, "another model", [&] { engine.logits(*llama.ends, input); });
}

TEST_CASE_FIXTURE(Gpt2, "no pass changes its input") {
  const Tensor before = input.clone();
  forward(input);
  step(open_row(3), input, 0, 3);
  engine.backward(*blocks[0], input, input, std::vector{3});
  engine.logits(*ends, input);
  CHECK(same_bits(input, before));
}

TEST_CASE_FIXTURE(Gpt2, "a row's gradient does not depend on its neighbours") {
  const Tensor batch = random_tensor({3L * 40, hidden_size}, 2);
  const Tensor all = engine.backward(*blocks[0], batch, batch, std::vector<int>(40, 3));
  for (const int begin : {3, 3 * 38}) {
    const Tensor row = batch.slice(begin, begin + 3);
    CHECK(largest_difference(engine.backward(*blocks[0], row, row, std::vector{3}),
                             all.slice(begin, begin + 3)) < 1e-5);
  }
}

}  // namespace
}  // namespace floret::test
