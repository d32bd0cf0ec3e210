// Runs the mixture of docs/experts.md on one sample, and prints what came of it.
#include <iostream>

#include <nlohmann/json.hpp>
#include <torch/optim/adam.h>

#include "client/experts/remote_modules.hpp"

namespace floret {
namespace {

void use_mixture() {
  const auto directory = std::make_shared<ExpertDirectory>(
      std::make_shared<Swarm>(Membership::resolve({}, {}), Identity()));
  const at::Tensor x = at::randn({1, 1024});
  const auto loss_of = [](const at::Tensor& output) { return output.select(1, 0).sum(); };
#include "docs/experts_2.inc"

  std::vector<std::array<int, 2>> experts;
  for (const at::Tensor& expert : mixed.experts[0].unbind())
    experts.push_back({expert[0].item<int>(), expert[1].item<int>()});
  const bool gate_learnt =
      !optimizer.state().empty() && mixture.parameters().front().grad().any().item<bool>();
  std::cout << nlohmann::json{{"gate_learnt", gate_learnt},
                              {"output", mixed.outputs.at(0).sizes().vec()},
                              {"experts", experts}};
}

}  // namespace
}  // namespace floret

int main() {
  try {
    at::manual_seed(0);
    floret::use_mixture();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
