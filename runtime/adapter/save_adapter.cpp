#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "runtime/adapter/adapter_config.hpp"
#include "runtime/adapter/adapter_folder.hpp"
#include "runtime/adapter/folder_names.hpp"
#include "runtime/adapter/stacked_lora.hpp"
#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/finite.hpp"
#include "runtime/checkpoint/safetensors_writer.hpp"

namespace floret {
namespace {

using nlohmann::json;
namespace names = folder_names;

struct Contents {
  json config;
  std::map<std::string, Tensor> tensors;
};

/// The lora_alpha that reads back as exactly this scale: a whole number if one will do.
json alpha_of(int rank, float scale) {
  const double exact = static_cast<double>(scale) * rank;
  const double whole = std::round(exact);
  const bool will_do = std::abs(whole) < 1e9 && static_cast<float>(whole / rank) == scale;
  return will_do ? json(static_cast<int>(whole)) : json(exact);
}

/// The last words of the names, as people write them, unless those would pick other layers too.
std::vector<std::string> targets_for(const std::vector<std::string>& adapted,
                                     const ModelLayers& layers) {
  LayerChoice words;
  for (const std::string& name : adapted) {
    const std::string word = name.substr(name.rfind('.') + 1);
    if (!contains(words.names, word)) words.names.push_back(word);
  }
  const auto is_picked = [&](const Layer& layer) { return words.has(layer.name); };
  auto picked = std::ranges::count_if(layers.ends, is_picked);
  for (const auto& block : layers.blocks) picked += std::ranges::count_if(block, is_picked);
  return picked == std::ssize(adapted) ? words.names : adapted;
}

/// Gathers a LoRA's tensors, and the config that describes them.
class LoraWriter {
public:
  /// `candidates` are the layers of that part of the model.
  void add(const AdapterPart& part, const std::vector<Layer>& candidates) {
    if (part.layout().prompt_length > 0) refuse("a folder cannot hold both LoRA and prompts");
    for (std::size_t i = 0; i < part.layout().low_ranks.size(); ++i) {
      const LowRank& low = part.layout().low_ranks[i];
      const auto layer = std::ranges::find(candidates, low.layer, &Layer::name);
      if (layer == candidates.end()) refuse("the model has no layer {} there", low.layer);
      if (is_in_mixture(*layer)) continue;
      modules_.push_back(low.layer);
      set_sizes(low.layer, low.rank, low.scale);
      set_factors(*layer, part.down(i), part.up(i));
    }
    add_stacks(part, candidates);
  }

  Contents finish(const ModelLayers& layers) && {
    if (tensors_.empty()) refuse("an empty adapter cannot be saved");
    config_["target_modules"] = targets_for(modules_, layers);
    return {std::move(config_), std::move(tensors_)};
  }

private:
  void add_stacks(const AdapterPart& part, const std::vector<Layer>& candidates) {
    const auto is_adapted = [&](const Stack& stack) {
      return std::ranges::any_of(part.layout().low_ranks,
                                 [&](const LowRank& low) { return stack.holds(low.layer); });
    };
    for (const Stack& stack : stacks_of(candidates, is_adapted)) {
      const StackedLora lora = stack_lora(stack, part);
      config_["target_parameters"].push_back(stack.name());
      set_sizes(stack.name(), lora.rank, lora.scale);
      set_factors(stack.wrapper, lora.down, lora.up);
    }
  }

  /// The first target's are the usual ones.
  void set_sizes(const std::string& target, int rank, float scale) {
    const auto set = [&](const char* key, const char* patterns_key, const json& value) {
      if (!config_.contains(key)) config_[key] = value;
      if (config_[key] != value) config_[patterns_key][target] = value;
    };
    set("r", "rank_pattern", rank);
    set("lora_alpha", "alpha_pattern", alpha_of(rank, scale));
  }

  void set_factors(const Layer& layer, const Tensor& down, const Tensor& up) {
    if (layer.kind == Layer::Kind::conv1d) config_["fan_in_fan_out"] = true;
    tensors_.emplace(names::down(layer), down);
    tensors_.emplace(names::up(layer), up);
  }

  json config_{{"peft_type", names::lora_type}, {"bias", "none"}, {"lora_dropout", 0.0}};
  std::map<std::string, Tensor> tensors_;
  std::vector<std::string> modules_;
};

Contents lora_contents(const Adapter& adapter, const ModelLayers& layers) {
  LoraWriter writer;
  for (std::size_t i = 0; i < layers.blocks.size(); ++i) {
    writer.add(adapter.blocks[i], layers.blocks[i]);
  }
  writer.add(adapter.ends, layers.ends);
  return std::move(writer).finish(layers);
}

Contents prompt_contents(const Adapter& adapter) {
  const AdapterLayout& layout = adapter.ends.layout();
  Contents contents{{{"peft_type", names::prompt_type},
                     {"num_virtual_tokens", layout.prompt_length},
                     {"token_dim", layout.hidden_size}},
                    {{names::prompt, adapter.ends.prompt()}}};
  if (!layout.low_ranks.empty()) refuse("a folder cannot hold both LoRA and prompts");
  if (std::ranges::all_of(adapter.blocks, &AdapterPart::empty)) return contents;

  std::vector<Tensor> prompts;
  for (const AdapterPart& block : adapter.blocks) {
    if (block.layout() != layout) refuse("deep prompts must have one length, and no LoRA");
    prompts.push_back(block.prompt().reshape({1, layout.prompt_length, layout.hidden_size}));
  }
  contents.config["peft_type"] = names::deep_prompt_type;
  contents.config["format_version"] = names::deep_prompt_version;
  contents.tensors.emplace(names::block_prompts, Tensor::concatenate(prompts));
  return contents;
}

}  // namespace

void save_adapter(const std::filesystem::path& folder, const Adapter& adapter,
                  const ModelLayers& layers, const std::string& model) {
  if (adapter.blocks.size() != layers.blocks.size()) {
    refuse("the adapter has {} blocks, and the model {}", adapter.blocks.size(),
           layers.blocks.size());
  }
  for (const Tensor& values : adapter.values()) {
    if (!all_finite(values.floats())) {
      refuse("the adapter holds a value that is not finite, so {} is left as it was",
             folder.string());
    }
  }
  auto [config, tensors] = adapter.ends.layout().prompt_length > 0 ? prompt_contents(adapter)
                                                                   : lora_contents(adapter, layers);
  config["base_model_name_or_path"] = model;
  config["task_type"] = "CAUSAL_LM";
  config["inference_mode"] = true;
  write_file(folder / names::weights_file, encode_safetensors(tensors, {{"format", "pt"}}));
  write_file(folder / names::config_file,
             config.dump(2, ' ', false, json::error_handler_t::replace) + '\n');
}

}  // namespace floret
