#include "runtime/adapter/adapter_config.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include <nlohmann/json.hpp>

#include "runtime/adapter/folder_names.hpp"
#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/format_version.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/typed_json.hpp"

namespace floret {
namespace {

// The order of rank_pattern and alpha_pattern matters.
using Json = nlohmann::ordered_json;

constexpr std::size_t max_config_bytes = 1U << 20U;
constexpr std::size_t max_quoted = 80;
constexpr int max_count = 1 << 24;
constexpr int peft_default = 8;  // Of both r and lora_alpha.

// These record how an adapter came about, and do not change what it computes.
constexpr auto descriptive_keys = std::to_array<std::string_view>(
    {"auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "revision"});
constexpr auto descriptive_lora_keys = std::to_array<std::string_view>(
    {"astra_config", "corda_config", "eva_config", "fan_in_fan_out", "loftq_config",
     "lora_ga_config", "megatron_core", "merge_weights", "qalora_group_size", "runtime_config"});
// The two sizes are the model's, and the tensor's shape is checked instead.
constexpr auto descriptive_prompt_keys = std::to_array<std::string_view>(
    {"num_attention_heads", "num_layers", "prompt_tuning_init", "prompt_tuning_init_text",
     "token_dim", "tokenizer_kwargs", "tokenizer_name_or_path"});
// The others, such as PiSSA, change the model's own weights or freeze a factor.
constexpr auto plain_initialisations =
    std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "nora"});

bool matches(const Pattern& whole, std::string_view layer) {
  try {
    return std::ranges::any_of(whole.partition(layer), &Pattern::Stretch::matched);
  } catch (const Error&) {
    refuse("an expression in {} takes too long to match {}", folder_names::config_file, layer);
  }
}

bool is_off(const Json& value) {
  return value.is_null() || value == false || (value.is_structured() && value.empty());
}

/// Hands out options, and remembers which ones nobody asked for.
class Options {
public:
  Options(std::string_view text, std::string_view source)
      : place_(TypedJson::parse(text, source).place), all_(Json::parse(as_strict_json(text))) {
    if (!all_.is_object()) refuse("{} is not a JSON object", source);
  }

  Json take(const std::string& key, const Json& otherwise = {}) {
    taken_.insert(key);
    const auto found = all_.find(key);
    return found == all_.end() || found->is_null() ? otherwise : *found;
  }

  void skip(std::span<const std::string_view> keys) {
    for (const std::string_view key : keys) taken_.emplace(key);
  }

  /// For an option of which Floret implements one value.
  void expect(const std::string& key, const Json& only) {
    if (take(key, only) != only) unsupported(key, fmt::format("; it takes {}", only.dump()));
  }

  void refuse_the_rest() const {
    for (const auto& [key, value] : all_.get_ref<const Json::object_t&>()) {
      if (!taken_.contains(key) && !is_off(value)) unsupported(key);
    }
  }

  [[noreturn]] void unsupported(const std::string& key, std::string_view advice = {}) const {
    refuse("{} sets {} to {}, which Floret does not implement{}", line_of(key),
           printable(key, max_quoted), quoted(key), advice);
  }

  [[noreturn]] void reject(const std::string& key, std::string_view wanted) const {
    refuse("{}: {} must be {}, not {}", line_of(key), key, wanted, quoted(key));
  }

  int whole_number(const std::string& key, const Json& value, int least, int most) const {
    const double number = value.is_number() ? value.get<double>() : least - 1;
    if (number < least || number > most || number != std::floor(number)) {
      reject(key, fmt::format("a whole number from {} to {}", least, most));
    }
    return static_cast<int>(number);
  }

  /// It matches only a whole name.
  Pattern expression(const std::string& key, std::string_view text) const {
    try {
      return Pattern::regex(fmt::format(R"(\A(?:{})\z)", text));
    } catch (const Error& error) {
      refuse("{}: {} holds a bad regular expression: {}", line_of(key), key, error.what());
    }
  }

private:
  std::string line_of(const std::string& key) const { return place_.member(key).line(); }

  std::string quoted(const std::string& key) const {
    return all_.contains(key) ? printable(all_[key].dump(), max_quoted) : "missing";
  }

  JsonPlace place_;
  Json all_;
  std::set<std::string> taken_;
};

Json take_list(Options& options, const std::string& key) {
  const Json value = options.take(key, Json::array());
  return value.is_array() ? value : Json::array({value});
}

std::vector<std::string> take_strings(Options& options, const std::string& key) {
  const Json list = take_list(options, key);
  if (!std::ranges::all_of(list, &Json::is_string)) options.reject(key, "a string or strings");
  return list.get<std::vector<std::string>>();
}

LayerChoice take_choice(Options& options, const std::string& key) {
  std::vector<std::string> names = take_strings(options, key);
  if (options.take(key).is_string()) return {{}, options.expression(key, names.front())};
  return {std::move(names), std::nullopt};
}

template <class Read>
PerLayer take_per_layer(Options& options, const std::string& key, const std::string& patterns_key,
                        Read read) {
  PerLayer values{read(key, options.take(key, peft_default)), {}};
  const Json patterns = options.take(patterns_key, Json::object());
  if (!patterns.is_object()) options.reject(patterns_key, "an object");
  for (const auto& [ending, value] : patterns.get_ref<const Json::object_t&>()) {
    values.exceptions.emplace_back(
        options.expression(patterns_key, fmt::format(R"((?:.*\.)?(?:{}))", ending)),
        read(patterns_key, value));
  }
  return values;
}

void read_targets(Options& options, AdapterConfig& config) {
  if (const Json targets = options.take("target_modules"); !targets.is_null()) {
    config.targets = take_choice(options, "target_modules");
    config.all_linear = targets == "all-linear";
  }
  config.excluded = take_choice(options, "exclude_modules");
  config.parameters.names = take_strings(options, "target_parameters");
  for (const Json& block : take_list(options, "layers_to_transform")) {
    config.blocks.push_back(options.whole_number("layers_to_transform", block, 0, max_count));
  }
  for (const std::string& list : take_strings(options, "layers_pattern")) {
    if (list.empty()) continue;
    config.block_lists.push_back(
        options.expression("layers_pattern", fmt::format(R"((?:.*\.)?(?:{})\.\d+\..*)", list)));
  }
}

void read_lora(Options& options, AdapterConfig& config) {
  options.skip(descriptive_lora_keys);
  options.expect("bias", "none");
  const Json start = options.take("init_lora_weights", true);
  if (!start.is_boolean() &&
      !(start.is_string() && contains(plain_initialisations, start.get<std::string>()))) {
    options.unsupported("init_lora_weights", "; have peft convert it to a plain LoRA");
  }
  read_targets(options, config);
  config.rank =
      take_per_layer(options, "r", "rank_pattern", [&](const auto& key, const Json& value) {
        return static_cast<double>(options.whole_number(key, value, 1, max_rank));
      });
  config.alpha = take_per_layer(
      options, "lora_alpha", "alpha_pattern", [&](const auto& key, const Json& value) {
        const bool usable = value.is_number() && std::isfinite(value.get<float>());
        if (!usable) options.reject(key, "a number");
        return value.get<double>();
      });
  const Json stabilized = options.take("use_rslora", false);
  if (!stabilized.is_boolean()) options.reject("use_rslora", "true or false");
  config.rank_stabilized = stabilized.get<bool>();
  const Json dropout = options.take("lora_dropout", 0);
  if (!dropout.is_number()) options.reject("lora_dropout", "a number");
  config.has_dropout = dropout != 0;
}

void read_prompt(Options& options, AdapterConfig& config) {
  options.skip(descriptive_prompt_keys);
  options.expect("num_transformer_submodules", 1);
  config.prompt_length =
      options.whole_number("num_virtual_tokens", options.take("num_virtual_tokens"), 1, max_count);
}

}  // namespace

bool is_named(std::string_view layer, const std::string& name) {
  return layer == name || layer.ends_with('.' + name);
}

bool LayerChoice::has(std::string_view layer) const {
  if (expression) return matches(*expression, layer);
  return std::ranges::any_of(names, [&](const std::string& name) { return is_named(layer, name); });
}

double PerLayer::of(std::string_view layer) const {
  for (const auto& [expression, value] : exceptions) {
    if (matches(expression, layer)) return value;
  }
  return usual;
}

bool AdapterConfig::adapts(std::string_view layer, std::optional<int> block) const {
  if (excluded.has(layer)) return false;
  if (all_linear) return block.has_value();
  if (targets && !targets->has(layer)) return false;
  // A layer that is named in full is adapted whatever its block.
  if (blocks.empty() || (targets && contains(targets->names, layer))) return true;
  const auto is_in = [&](const Pattern& list) { return matches(list, layer); };
  return block && contains(blocks, *block) &&
         (block_lists.empty() || std::ranges::any_of(block_lists, is_in));
}

float AdapterConfig::scale(std::string_view layer) const {
  const double size = rank.of(layer);
  return static_cast<float>(alpha.of(layer) / (rank_stabilized ? std::sqrt(size) : size));
}

AdapterConfig parse_adapter_config(std::string_view text, const std::string& source) {
  if (text.size() > max_config_bytes) {
    refuse("{} is larger than {} bytes", source, max_config_bytes);
  }
  Options options(text, source);
  options.skip(descriptive_keys);

  AdapterConfig config;
  const Json type = options.take("peft_type");
  if (type == folder_names::lora_type) {
    read_lora(options, config);
  } else if (type == folder_names::prompt_type) {
    config.method = Method::prompt;
    read_prompt(options, config);
  } else if (type == folder_names::deep_prompt_type) {
    config.method = Method::deep_prompt;
    refuse_later_version(source, options.take("format_version").dump(),
                         folder_names::deep_prompt_version);
    options.expect("format_version", folder_names::deep_prompt_version);
    read_prompt(options, config);
  } else if (type.is_string()) {
    options.unsupported("peft_type", "; it takes LORA and PROMPT_TUNING");
  } else {
    options.reject("peft_type", "a method such as LORA");
  }
  options.expect("task_type", "CAUSAL_LM");
  options.refuse_the_rest();
  return config;
}

}  // namespace floret
