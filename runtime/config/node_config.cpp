#include "runtime/config/node_config.hpp"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/discovery/dht.hpp"

namespace floret {
namespace {

using nlohmann::json;

constexpr std::size_t max_config_bytes = 1U << 20U;

const ConfigKey& find_key(std::string_view name) {
  const auto keys = config_keys();
  if (const auto key = std::ranges::find(keys, name, &ConfigKey::name); key != keys.end()) {
    return *key;
  }
  std::vector<std::string_view> names;
  for (const ConfigKey& key : keys) names.push_back(key.name);
  const std::string shown = printable(name, 80);
  refuse("there is no such key; did you mean \"{}\"?", nearest(shown, names));
}

// Every value is read as a flag's text would be, so 4, 4.0 and "4" are the same.
std::string text_of(const json& value) {
  if (value.is_string()) {
    const std::string_view text = trim(value.get_ref<const std::string&>());
    // Most often a shell variable that was never set.
    if (text.empty()) refuse("the value is empty; give one, or leave the setting out");
    return std::string(text);
  }
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (value.is_number()) return value.dump();
  refuse("expected text or a number, not {}", printable(value.dump(), 80));
}

void apply(NodeConfig& config, const std::string& name, const json& value,
           const std::string& origin) try {
  const ConfigKey& key = find_key(name);
  if (value.is_null()) return;
  if (key.kind == ConfigKey::Kind::list && value.is_array()) {
    for (const json& item : value) key.apply(config, text_of(item));
  } else {
    key.apply(config, text_of(value));
  }
} catch (const Error& error) {
  refuse("{}: {}", origin, error.what());
}

NodeConfig read_settings(const json& settings, std::string_view source) {
  if (!settings.is_object()) refuse("{} must hold one JSON object", source);
  NodeConfig config;
  for (const auto& [name, value] : settings.items()) {
    apply(config, name, value, fmt::format("{}: \"{}\"", source, printable(name, 80)));
  }
  return config;
}

void check_consistency(const NodeConfig& config) {
  if (config.blocks && config.num_blocks) refuse("give either blocks or num_blocks, not both");
  if (config.model.empty() && (config.blocks || config.num_blocks)) {
    refuse("blocks and num_blocks need a model");
  }
  if (config.min_batch_size > config.max_batch_size) {
    refuse("min_batch_size ({}) exceeds max_batch_size ({})", config.min_batch_size,
           config.max_batch_size);
  }
  if (config.update_period > Dht::max_lifetime || config.record_lifetime() > Dht::max_lifetime ||
      config.record_lifetime() <= config.update_period) {
    refuse("expiration must be longer than update_period ({}), and at most an hour",
           format_duration(config.update_period));
  }
  if (config.announce && config.announce->is_wildcard()) {
    refuse("announce must be an address that others can reach, not {}", config.announce->host);
  }
}

void anchor_paths(json& settings, const std::filesystem::path& folder) {
  for (const ConfigKey& key : config_keys()) {
    const bool is_model = key.kind == ConfigKey::Kind::model;
    const auto value = settings.find(key.name);
    if ((!is_model && key.kind != ConfigKey::Kind::path) || value == settings.end()) continue;
    if (value->is_null()) continue;
    const std::string text = text_of(*value);
    const auto home = text.starts_with("~/") ? environment("HOME") : std::nullopt;
    const auto path = home ? *home + text.substr(1) : (folder / text).lexically_normal().string();
    std::error_code counts_as_absent;
    const bool is_hub_id = is_model && !home && !text.starts_with('.') &&
                           !std::filesystem::exists(path, counts_as_absent);
    if (!is_hub_id) *value = path;
  }
}

json read_config_file(const std::filesystem::path& file) {
  json settings = parse_typed_json(read_file(file, max_config_bytes), file.string());
  read_settings(settings, file.string());
  anchor_paths(settings, std::filesystem::absolute(file).parent_path());
  return settings;
}

}  // namespace

NodeConfig NodeConfig::parse(std::string_view text) {
  NodeConfig config = read_settings(parse_json(text, "the config"), "the config");
  check_consistency(config);
  return config;
}

std::string flag_for(const ConfigKey& key) {
  std::string flag = fmt::format("--{}", key.name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string compose_config(const std::optional<std::filesystem::path>& file,
                           std::span<const ConfigOverride> flags) {
  json settings = file ? read_config_file(*file) : json::object();
  for (const auto& [key, value] : flags) {
    settings.erase(key->name);
    // Either of these on the command line replaces both in the file.
    if (key->name == "blocks") settings.erase("num_blocks");
    if (key->name == "num_blocks") settings.erase("blocks");
  }
  for (const auto& [key, value] : flags) {
    NodeConfig scratch;
    apply(scratch, std::string(key->name), value, flag_for(*key));
    if (key->kind == ConfigKey::Kind::list) {
      settings[key->name].push_back(value);
    } else {
      settings[key->name] = value;
    }
  }
  try {
    return settings.dump();
  } catch (const json::type_error&) {
    refuse("the command line is not valid UTF-8");
  }
}

}  // namespace floret
