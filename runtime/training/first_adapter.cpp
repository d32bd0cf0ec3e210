#include "runtime/training/first_adapter.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "runtime/adapter/adapter_config.hpp"
#include "runtime/adapter/stack.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/training/draws.hpp"

namespace floret {
namespace {

using Names = std::set<std::string>;

constexpr int default_rank = 8;
constexpr int default_prompt_length = 16;

std::string_view last_word(std::string_view name) { return name.substr(name.rfind('.') + 1); }

[[noreturn]] void refuse_target(const std::string& target, const ModelLayers& layers) {
  if (std::ranges::any_of(layers.ends,
                          [&](const Layer& end) { return is_named(end.name, target); })) {
    refuse("--lora-targets: {} is outside the blocks, and only their layers can be trained",
           target);
  }
  std::set<std::string_view> known;
  for (const auto& block : layers.blocks) {
    for (const Layer& layer : block) known.insert(last_word(layer.name));
  }
  const std::string shown = printable(target, 80);
  refuse("--lora-targets: the model has no layer '{}'; did you mean {}? It has {}", shown,
         nearest(shown, std::vector(known.begin(), known.end())), fmt::join(known, ", "));
}

/// The full names of the blocks' layers that any target names. No targets name all but those
/// of mixtures, whose factors would outweigh the rest many times over.
Names choose_layers(const Names& targets, const ModelLayers& layers) {
  Names chosen;
  Names unmet = targets;
  for (const auto& block : layers.blocks) {
    for (const Layer& layer : block) {
      if (targets.empty() && !is_in_mixture(layer)) chosen.insert(layer.name);
      for (const std::string& target : targets) {
        if (!is_named(layer.name, target)) continue;
        chosen.insert(layer.name);
        unmet.erase(target);
      }
    }
  }
  if (!unmet.empty()) refuse_target(*unmet.begin(), layers);
  return chosen;
}

std::vector<LowRank> low_ranks_of(const Adapter& adapter) {
  std::vector<LowRank> all;
  for (const AdapterPart& block : adapter.blocks) {
    all.insert(all.end(), block.layout().low_ranks.begin(), block.layout().low_ranks.end());
  }
  return all;
}

/// Without the blocks' numbers, if every block has the same.
Names targets_of(const Adapter& adapter) {
  Names full;
  Names within_block;
  for (std::size_t block = 0; block < adapter.blocks.size(); ++block) {
    const std::string number = fmt::format(".{}.", block);
    for (const LowRank& low : adapter.blocks[block].layout().low_ranks) {
      const std::size_t at = low.layer.find(number);
      full.insert(low.layer);
      within_block.insert(low.layer.substr(at == std::string::npos ? 0 : at + number.size()));
    }
  }
  return within_block.size() * adapter.blocks.size() == full.size() ? within_block : full;
}

Method method_of(const Adapter& adapter) {
  if (adapter.ends.layout().prompt_length == 0) return Method::lora;
  return std::ranges::all_of(adapter.blocks, &AdapterPart::empty) ? Method::prompt
                                                                  : Method::deep_prompt;
}

void check_room(int prompt_length, int context_length) {
  if (prompt_length + 2 > context_length) {
    refuse("a prompt of {} tokens leaves no room in the model's context of {}; see --prompt-length",
           prompt_length, context_length);
  }
}

Adapter lay_out_lora(const AdapterSettings& settings, const ModelLayers& layers) {
  const int rank = settings.lora_rank.value_or(default_rank);
  const auto scale = static_cast<float>(settings.lora_alpha.value_or(2 * rank) / rank);
  const Names chosen = choose_layers(settings.lora_targets, layers);
  Adapter adapter;
  for (const auto& block : layers.blocks) {
    AdapterLayout layout{.hidden_size = layers.hidden_size};
    for (const Layer& layer : block) {
      if (!chosen.contains(layer.name)) continue;
      layout.low_ranks.push_back({layer.name, layer.inputs, layer.outputs, rank, scale});
    }
    adapter.blocks.emplace_back(std::move(layout));
  }
  return adapter;
}

[[noreturn]] void refuse_flag(std::string_view flag, const Adapter& adapter) {
  refuse("{} contradicts --adapter, where it is {}; leave it out", flag,
         printable(recipe_of(adapter).at(std::string(flag)), 200));
}

void check_lora_fits(const Adapter& adapter, const AdapterSettings& settings,
                     const ModelLayers& layers) {
  Names adapted;
  for (const LowRank& low : low_ranks_of(adapter)) {
    adapted.insert(low.layer);
    if (settings.lora_rank.value_or(low.rank) != low.rank) refuse_flag("--lora-rank", adapter);
    if (settings.lora_alpha && static_cast<float>(*settings.lora_alpha / low.rank) != low.scale) {
      refuse_flag("--lora-alpha", adapter);
    }
  }
  if (!settings.lora_targets.empty() && choose_layers(settings.lora_targets, layers) != adapted) {
    refuse_flag("--lora-targets", adapter);
  }
}

}  // namespace

Adapter lay_out_adapter(const AdapterSettings& settings, const ModelLayers& layers,
                        int context_length) {
  if (settings.method == Method::lora) return lay_out_lora(settings, layers);
  const AdapterLayout prompt{settings.prompt_length.value_or(default_prompt_length),
                             layers.hidden_size};
  check_room(prompt.prompt_length, context_length);
  Adapter adapter{AdapterPart(prompt)};
  adapter.blocks.resize(layers.blocks.size());
  if (settings.method == Method::deep_prompt) {
    for (AdapterPart& block : adapter.blocks) block = AdapterPart(prompt);
  }
  return adapter;
}

void draw_first_values(Adapter& adapter, std::span<const Example> examples, Objective& objective,
                       std::uint64_t seed) {
  Draws draws(seed, Draws::Purpose::first_values);
  for (const AdapterPart& block : adapter.blocks) {
    for (std::size_t i = 0; i < block.layout().low_ranks.size(); ++i) {
      const float bound = 1 / std::sqrt(static_cast<float>(block.layout().low_ranks[i].inputs));
      const Tensor down = block.down(i);
      for (float& value : down.floats()) value = draws.within(bound);
    }
  }
  std::vector<TokenId> ids(adapter.ends.layout().prompt_length);
  if (ids.empty()) return;
  for (TokenId& id : ids) {
    const std::vector<TokenId>& text = examples[draws.below(examples.size())].ids;
    id = text[draws.below(text.size())];
  }
  const Tensor vectors = objective.embeddings(ids);
  std::ranges::copy(vectors.floats(), adapter.ends.prompt().floats().begin());
}

void check_adapter_fits(const Adapter& adapter, const AdapterSettings& settings,
                        const ModelLayers& layers, int context_length) {
  const AdapterLayout& ends = adapter.ends.layout();
  if (!ends.low_ranks.empty()) {
    refuse("--adapter has LoRA on {}, but only the blocks' layers can be trained",
           ends.low_ranks.front().layer);
  }
  if (method_of(adapter) != settings.method) {
    refuse("--adapter was made by --method {}, not {}", name_of(method_of(adapter)),
           name_of(settings.method));
  }
  if (settings.method == Method::lora) {
    check_lora_fits(adapter, settings, layers);
  } else if (settings.prompt_length.value_or(ends.prompt_length) != ends.prompt_length) {
    refuse_flag("--prompt-length", adapter);
  }
  check_room(ends.prompt_length, context_length);
}

Recipe recipe_of(const Adapter& adapter) {
  if (method_of(adapter) != Method::lora) {
    return {{"--prompt-length", std::to_string(adapter.ends.layout().prompt_length)}};
  }
  std::map<std::string, Names> values;
  for (const LowRank& low : low_ranks_of(adapter)) {
    values["--lora-rank"].insert(std::to_string(low.rank));
    values["--lora-alpha"].insert(fmt::format("{:g}", low.scale * static_cast<float>(low.rank)));
  }
  values["--lora-targets"] = targets_of(adapter);
  Recipe recipe;
  for (const auto& [flag, each] : values) recipe[flag] = fmt::format("{}", fmt::join(each, ","));
  return recipe;
}

}  // namespace floret
