#include "client/shared_ends.hpp"

#include <algorithm>
#include <latch>

#include "tests/support/checks.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

SharedEnds open_ends() {
  const auto checkpoint = std::make_shared<const Checkpoint>(Repository::open(fixture("llama")));
  return SharedEnds(Model(checkpoint, {.threads = 2}));
}

/// Each from a thread of its own, and all arriving at once.
std::vector<Tensor> logits_together(SharedEnds& ends, std::span<const Tensor> inputs) {
  std::latch all_expected(std::ssize(inputs));
  std::vector<std::future<Tensor>> callers;
  for (const Tensor& input : inputs) {
    const auto await = [&] {
      all_expected.arrive_and_wait();
      return input;
    };
    callers.push_back(std::async(std::launch::async, [&, await] { return ends.logits(await); }));
  }
  std::vector<Tensor> outputs;
  outputs.reserve(callers.size());
  for (auto& caller : callers) outputs.push_back(caller.get());
  return outputs;
}

/// The logits of one pass lie back to back.
bool any_shared_a_pass(std::span<const Tensor> outputs) {
  return std::ranges::any_of(outputs, [&](const Tensor& output) {
    const std::byte* end = output.bytes().data() + output.bytes().size();
    return std::ranges::count(outputs, end, [](auto& each) { return each.bytes().data(); }) > 0;
  });
}

}  // namespace

TEST_CASE("hidden states that arrive together share a pass, and get the bits that they get alone") {
  SharedEnds ends = open_ends();
  std::vector<Tensor> inputs;
  std::vector<Tensor> alone;
  for (int caller = 0; caller < 8; ++caller) {
    inputs.push_back(ends.embed(std::vector<TokenId>(1 + caller % 3, 10 + caller), 0));
    alone.push_back(ends.logits([&] { return inputs.back(); }));
  }
  int rounds_with_sharing = 0;
  for (int round = 0; round < 10'000 && rounds_with_sharing < 20; ++round) {
    const std::vector<Tensor> together = logits_together(ends, inputs);
    CHECK(std::ranges::equal(together, alone, [](const Tensor& a, const Tensor& b) {
      return std::ranges::equal(a.bytes(), b.bytes());
    }));
    rounds_with_sharing += any_shared_a_pass(together);
  }
  CHECK(rounds_with_sharing == 20);
}

TEST_CASE("a session whose step is late or fails holds up no other") {
  SharedEnds ends = open_ends();
  const auto punctual = [&] { return ends.embed(std::array{5}, 0); };
  const auto late_then_failing = [&]() -> Tensor {
    for (int pass = 0; pass < 2; ++pass) CHECK(ends.logits(punctual).size(0) == 1);
    fail(Fault::gone, "no route");
  };
  check_fails(Fault::gone, "no route", [&] { ends.logits(late_then_failing); });
  CHECK(ends.logits(punctual).size(0) == 1);
}

}  // namespace floret::test
