// What experts compute and learn is compared with PyTorch in tests/e2e/test_experts.py.
#include "kernels/experts/expert.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <thread>

#include "kernels/experts/feed_forward.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

constexpr int width = 16;

std::shared_ptr<Expert> make(ExpertOptions options = {}, std::string_view uid = "e.0") {
  if (options.hidden_dim == ExpertOptions().hidden_dim) options.hidden_dim = width;
  return ExpertFactory(options, 1).make(ExpertUid::parse(uid));
}

Tensor waves(float size = 1) {
  Tensor tensor(DType::f32, {2, width});
  float angle = 0;
  for (float& value : tensor.floats()) value = size * std::sin(++angle);
  return tensor;
}

void train(Expert& expert) { expert.backward(Tensors{waves(), waves(0.1F)}, 1); }

bool same(const ExpertState& a, const ExpertState& b) {
  return a.updates == b.updates &&
         std::ranges::equal(a.tensors, b.tensors, [](const auto& x, const auto& y) {
           return x.first == y.first && std::ranges::equal(x.second.bytes(), y.second.bytes());
         });
}

/// One token through one layer, in double precision.
std::vector<double> through(const Dense& layer, const std::vector<double>& x) {
  std::vector<double> y(layer.bias.floats().begin(), layer.bias.floats().end());
  const float* weight = layer.weight.floats().data();
  for (double& sum : y) {
    for (const double input : x) sum += input * *weight++;
  }
  return y;
}

TEST_CASE("an expert's feed-forward layers are right at sizes that fill no tile") {
  std::mt19937 random(1);
  const auto noise = [&](const Shape& shape) {
    Tensor tensor(DType::f32, shape);
    for (float& value : tensor.floats())
      value = std::uniform_real_distribution(-0.3F, 0.3F)(random);
    return tensor;
  };
  for (const auto& [tokens, outer, inner, threads] :
       {std::array{1, 1, 4, 1}, {17, 131, 803, 1}, {70, 5, 20, 3}, {531, 19, 130, 2}}) {
    const Dense first{noise({inner, outer}), noise({inner})};
    const Dense second{noise({outer, inner}), noise({outer})};
    const Tensor x = noise({tokens, outer});
    const Tensor y = feed_forward(x, first, second, threads);
    int wrong = 0;
    for (int token = 0; token < tokens; ++token) {
      const auto row = x.slice(token, token + 1).floats();
      std::vector<double> hidden = through(first, {row.begin(), row.end()});
      for (double& h : hidden)
        h *= (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (h + 0.044715 * h * h * h))) / 2;
      wrong += !std::ranges::equal(y.slice(token, token + 1).floats(), through(second, hidden),
                                   [](double a, double b) { return std::abs(a - b) < 1e-5; });
    }
    CHECK_MESSAGE(wrong == 0, "of " << tokens);
  }
}

TEST_CASE("an expert's first weights follow from the seed and its uid") {
  const ExpertState first = make()->state();
  CHECK(same(first, make()->state()));
  CHECK_FALSE(same(first, make({}, "e.1")->state()));
  CHECK_FALSE(same(first, make({.seed = 1})->state()));
  // As torch.nn.Linear's: uniform within one over the root of its inputs.
  const auto [least, most] = std::ranges::minmax(first.tensors.at("ffn.weight").floats());
  CHECK((least >= -0.25 && least < -0.24 && most > 0.24 && most <= 0.25));
}

TEST_CASE("an expert's size counts its optimizer") {
  // torch.nn.TransformerEncoderLayer(16, 16, 64) has so many parameters.
  constexpr std::uint64_t bytes = 3280 * sizeof(float);
  ExpertOptions options{.type = "transformer", .hidden_dim = width};
  CHECK(ExpertFactory(options, 1).bytes_each() == 3 * bytes);
  options.optimizer = Optimizer::sgd;
  CHECK(ExpertFactory(options, 1).bytes_each() == bytes);
}

TEST_CASE("an expert that cannot be made is refused") {
  check_fails(Fault::mistake, "'lstm' is not an expert_type", [] { make({.type = "lstm"}); });
  check_fails(Fault::mistake, "hidden_dim", [] { make({.hidden_dim = 0}); });
  check_fails(Fault::mistake, "multiple of 16",
              [] { make({.type = "transformer", .hidden_dim = 24}); });
  check_fails(Fault::mistake, "absent.pt", [] { make({.custom_module_path = "absent.pt"}); });
}

TEST_CASE("an expert's failed backward pass changes nothing") {
  const auto expert = make();
  train(*expert);
  const ExpertState before = expert->state();
  const auto check_refused = [&](std::string_view naming, const Tensors& tensors) {
    check_fails(Fault::mistake, naming, [&] { expert->backward(tensors, 1); });
    CHECK(same(before, expert->state()));
  };
  check_refused("outputs is not finite", {waves(), waves(INFINITY)});
  check_refused("inputs is not finite", {waves(NAN), waves()});
  check_refused("weights is not finite", {waves(), waves(3e18F)});
  check_refused("expected tensor 1", {waves(), waves().slice(0, 1)});
  train(*expert);
  CHECK(expert->updates() == 2);
  CHECK(before.updates == 1);
}

TEST_CASE("an expert takes the state of its own kind only") {
  const auto trained = make();
  train(*trained);
  for (const ExpertOptions& other :
       {ExpertOptions{.type = "nop"}, {.type = "transformer"}, {.hidden_dim = 8}}) {
    const auto expert = make(other);
    const ExpertState before = expert->state();
    check_fails(Fault::mistake, "another kind", [&] { expert->restore(trained->state()); });
    CHECK(same(before, expert->state()));
  }

  SUBCASE("with any optimizer") {
    const auto plain = make({.optimizer = Optimizer::sgd}, "e.1");
    plain->restore(trained->state());
    ExpertState weights = trained->state();
    std::erase_if(weights.tensors,
                  [](const auto& entry) { return entry.first.starts_with("optimizer/"); });
    CHECK(same(plain->state(), weights));
    trained->restore(weights);
    CHECK(same(trained->state(), weights));
  }
}

TEST_CASE("an expert's state is never taken in the middle of a step") {
  constexpr int steps = 50;
  const auto alone = make();
  std::vector<ExpertState> history{alone->state()};
  for (int step = 0; step < steps; ++step) {
    train(*alone);
    history.push_back(alone->state());
  }
  const auto shared = make();
  const std::jthread trainer([&] {
    for (int step = 0; step < steps; ++step) train(*shared);
  });
  for (ExpertState state; state.updates < steps;) {
    state = shared->state();
    REQUIRE(same(state, history.at(state.updates)));
  }
}

}  // namespace
}  // namespace floret::test
