#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "runtime/adapter/adapter_config.hpp"
#include "runtime/adapter/adapter_folder.hpp"
#include "runtime/adapter/folder_names.hpp"
#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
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
json alpha_of(const LowRank& low) {
  const double exact = static_cast<double>(low.scale) * low.rank;
  const double whole = std::round(exact);
  const bool will_do = std::abs(whole) < 1e9 && static_cast<float>(whole / low.rank) == low.scale;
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

Contents lora_contents(const Adapter& adapter, const ModelLayers& layers) {
  Contents contents{{{"peft_type", names::lora_type}, {"bias", "none"}, {"lora_dropout", 0.0}}, {}};
  json& config = contents.config;
  std::vector<std::string> adapted;
  const auto set = [&](const char* key, const char* patterns_key, const json& value) {
    if (!config.contains(key)) config[key] = value;
    if (config[key] != value) config[patterns_key][adapted.back()] = value;
  };
  const auto add = [&](const AdapterPart& part, const std::vector<Layer>& candidates) {
    if (part.layout().prompt_length > 0) refuse("a folder cannot hold both LoRA and prompts");
    for (std::size_t i = 0; i < part.layout().low_ranks.size(); ++i) {
      const LowRank& low = part.layout().low_ranks[i];
      const auto layer = std::ranges::find(candidates, low.layer, &Layer::name);
      if (layer == candidates.end()) refuse("the model has no layer {} there", low.layer);
      adapted.push_back(low.layer);
      set("r", "rank_pattern", low.rank);
      set("lora_alpha", "alpha_pattern", alpha_of(low));
      if (layer->kind == Layer::Kind::conv1d) config["fan_in_fan_out"] = true;
      contents.tensors.emplace(names::down(*layer), part.down(i));
      contents.tensors.emplace(names::up(*layer), part.up(i));
    }
  };
  for (std::size_t i = 0; i < layers.blocks.size(); ++i) add(adapter.blocks[i], layers.blocks[i]);
  add(adapter.ends, layers.ends);
  if (adapted.empty()) refuse("an empty adapter cannot be saved");
  config["target_modules"] = targets_for(adapted, layers);
  return contents;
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
