#include "runtime/adapter/stack.hpp"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

namespace floret {
namespace {

/// What checkpoints call a mixture, and the matrices of its experts.
struct Spelling {
  std::string_view mixture, gate, up, down;
};

constexpr std::array spellings{Spelling{".block_sparse_moe.", "w1", "w3", "w2"},
                               Spelling{".mlp.", "gate_proj", "up_proj", "down_proj"}};

/// The router, the gates with the ups, and the downs. None if the block has no such mixture.
std::vector<Stack> spelled_stacks(std::span<const Layer> block, const Spelling& spelling) {
  const std::string router_end = std::string(spelling.mixture) + "gate";
  const auto router = std::ranges::find_if(
      block, [&](const Layer& layer) { return layer.name.ends_with(router_end); });
  if (router == block.end()) return {};

  std::map<std::string_view, Layer> by_name;
  for (const Layer& layer : block) by_name.emplace(layer.name, layer);
  const std::string prefix = router->name.substr(0, router->name.size() - router_end.size());
  Stack gate_up{prefix + ".mlp.experts", "gate_up_proj"};
  Stack down{gate_up.module, "down_proj"};
  for (int expert = 0; expert < router->outputs; ++expert) {
    const auto matrix = [&](std::string_view word) {
      return by_name.at(fmt::format("{}{}experts.{}.{}", prefix, spelling.mixture, expert, word));
    };
    gate_up.experts.push_back({matrix(spelling.gate), matrix(spelling.up)});
    down.experts.push_back({matrix(spelling.down)});
  }
  return {Stack{prefix + ".mlp.gate", "weight", {{*router}}}, gate_up, down};
}

}  // namespace

bool Stack::holds(std::string_view layer) const {
  return std::ranges::any_of(experts, [&](const std::vector<Layer>& expert) {
    return std::ranges::find(expert, layer, &Layer::name) != expert.end();
  });
}

bool is_in_mixture(const Layer& layer) {
  return layer.name.ends_with(".gate") || layer.name.find(".experts.") != std::string::npos;
}

std::vector<Stack> stacks_of(std::span<const Layer> block,
                             const std::function<bool(const Stack&)>& is_adapted) {
  std::vector<Stack> stacks;
  for (const Spelling& spelling : spellings) {
    for (Stack& stack : spelled_stacks(block, spelling)) {
      if (!is_adapted(stack)) continue;
      // PEFT wraps a module once for each of its parameters, so the earlier one lies deeper.
      if (!stacks.empty() && stacks.back().module == stack.module) {
        stacks.back().wrapper.name += ".base_layer";
      }
      stack.wrapper.name = stack.module;
      stacks.push_back(std::move(stack));
    }
  }
  return stacks;
}

}  // namespace floret
