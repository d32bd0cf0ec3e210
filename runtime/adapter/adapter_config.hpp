#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/adapter/adapter.hpp"
#include "runtime/adapter/method.hpp"
#include "runtime/tokenizer/pattern.hpp"

namespace floret {

/// Whether `name` is the layer's whole name, or its last words.
bool is_named(std::string_view layer, const std::string& name);

/// Some of a model's layers, as PEFT picks them: by the ends of their names, or by an expression.
struct LayerChoice {
  std::vector<std::string> names;
  std::optional<Pattern> expression;

  bool has(std::string_view layer) const;
};

/// A number that some layers have their own value of. The first expression that matches decides.
struct PerLayer {
  double usual = 0;
  std::vector<std::pair<Pattern, double>> exceptions;

  double of(std::string_view layer) const;
};

/// What adapter_config.json says.
struct AdapterConfig {
  Method method = Method::lora;
  int prompt_length = 0;

  /// Without it PEFT has a default for each family, so the tensors decide.
  std::optional<LayerChoice> targets;
  bool all_linear = false;
  LayerChoice excluded;
  /// The stacks that are adapted. With any, no other option picks a mixture's layers.
  LayerChoice parameters;
  /// Empty for all.
  std::vector<int> blocks;
  /// What the list of blocks may be called in a layer's name. Empty for anything.
  std::vector<Pattern> block_lists;
  PerLayer rank;
  PerLayer alpha;
  bool rank_stabilized = false;
  bool has_dropout = false;

  /// Whether LoRA adapts a layer of this block, or without one of the ends.
  bool adapts(std::string_view layer, std::optional<int> block) const;
  float scale(std::string_view layer) const;
};

/// Refuses, by name, any option that is set and that Floret does not implement.
AdapterConfig parse_adapter_config(std::string_view text, const std::string& source);

}  // namespace floret
