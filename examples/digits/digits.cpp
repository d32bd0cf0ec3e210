// Trains a mixture of the experts digits.[0:4].[0:4] to read handwritten digits. See README.md.
#include <cstdio>
#include <iterator>
#include <sstream>

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <torch/optim/adam.h>

#include "client/experts/remote_modules.hpp"
#include "runtime/base/files.hpp"

namespace {

constexpr int pixels = 64;
constexpr int classes = 10;
constexpr int side = 4;
constexpr int batch_size = 64;
constexpr int epochs = 12;

struct Digits {
  at::Tensor images;
  at::Tensor labels;
};

Digits load(const std::filesystem::path& file) {
  std::istringstream text(floret::read_file(file));
  const std::vector<float> numbers(std::istream_iterator<float>(text), {});
  if (!text.eof() || numbers.empty() || numbers.size() % (1 + pixels) != 0)
    floret::refuse("{} is not what export.py writes", file.string());
  const at::Tensor table = at::tensor(numbers).reshape({-1, 1 + pixels});
  return {table.slice(1, 1) / 8 - 1, table.select(1, 0).to(at::kLong)};
}

// The first ten outputs are the logits. With no head here, it is the experts that must learn.
at::Tensor logits_of(const floret::Mixed& mixed) { return mixed.outputs[0].slice(1, 0, classes); }

/// How the answers were shared among the grid's rows, in percent.
std::vector<long> shares_of(const floret::Mixed& mixed) {
  const at::Tensor rows = mixed.experts.select(2, 0);
  std::vector<long> shares(side);
  for (int row = 0; row < side; ++row)
    shares[row] = std::lround(100 * rows.eq(row).to(at::kFloat).mean().item<float>());
  return shares;
}

void train(const std::filesystem::path& folder, std::vector<std::string> join) {
  const Digits training = load(folder / "train.txt");
  const Digits held_out = load(folder / "held-out.txt");
  at::manual_seed(0);
  at::set_num_threads(1);

  const auto swarm = std::make_shared<floret::Swarm>(
      floret::Membership::resolve(std::move(join), std::nullopt), floret::Identity());
  // A node that dies between forward and backward costs its gradients, and not the whole step.
  floret::RemoteMixture mixture(
      std::make_shared<floret::ExpertDirectory>(swarm), pixels,
      {.name = "digits", .grid = {side, side}, .k_best = 4, .backward_k_min = 0});
  torch::optim::Adam optimizer(mixture.parameters(), 1e-3);

  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const at::Tensor order = at::randperm(training.labels.size(0), at::kLong);
    for (const at::Tensor& batch : order.split(batch_size)) {
      const at::Tensor logits = logits_of(mixture.call({training.images.index({batch})}));
      optimizer.zero_grad();
      at::cross_entropy_loss(logits, training.labels.index({batch})).backward();
      optimizer.step();
    }
    const at::NoGradGuard no_gradients;
    const floret::Mixed mixed = mixture.call({held_out.images});
    const at::Tensor right = logits_of(mixed).argmax(1).eq(held_out.labels);
    fmt::print("epoch {}/{}: {:.1f}% right on held-out digits; the grid's rows answer {}%\n", epoch,
               epochs, 100 * right.to(at::kFloat).mean().item<float>(),
               fmt::join(shares_of(mixed), "% "));
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) floret::refuse("usage: digits FOLDER [ADDRESS...]");
    train(argv[1], {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return floret::as_error(error).fault() == floret::Fault::mistake ? 2 : 1;
  }
}
