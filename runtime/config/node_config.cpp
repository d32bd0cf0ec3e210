#include "runtime/config/node_config.hpp"

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/config/device_choice.hpp"
#include "runtime/config/settings_file.hpp"
#include "runtime/discovery/dht.hpp"

namespace floret {
namespace {

void check_consistency(const NodeConfig& config) {
  if (config.blocks && config.num_blocks) refuse("give either blocks or num_blocks, not both");
  if (config.model.empty() && (config.blocks || config.num_blocks)) {
    refuse("blocks and num_blocks need a model");
  }
  check_device_choice(config);
  config.experts.check();
  if (config.min_batch_size > config.max_batch_size) {
    refuse("min_batch_size ({}) exceeds max_batch_size ({})", config.min_batch_size,
           config.max_batch_size);
  }
  if (config.update_period > Dht::max_lifetime || config.record_lifetime() > Dht::max_lifetime ||
      config.record_lifetime() <= config.update_period) {
    refuse("expiration must be longer than update_period ({}), and at most an hour",
           format_duration(config.update_period));
  }
}

}  // namespace

NodeConfig NodeConfig::parse(std::string_view text) {
  NodeConfig config;
  apply_settings(node_options(config), {parse_json(text, "the config"), JsonPlace("the config")});
  check_consistency(config);
  return config;
}

std::vector<Option> node_options(NodeConfig& config) {
  std::vector<Option> options;
  for (const ConfigKey& key : config_keys()) {
    const auto take = [&](const std::string& value) { key.apply(config, value); };
    options.push_back({key.name, key.placeholder, key.meaning, take, key.kind, key.section});
  }
  return options;
}

std::string compose_config(const std::optional<std::filesystem::path>& file,
                           std::span<const ConfigOverride> flags) {
  NodeConfig scratch;
  const auto settings =
      merge_settings(node_options(scratch), file, flags, {"blocks", "num_blocks"});
  try {
    std::string config = settings.dump();
    if (file) NodeConfig::parse(config);
    return config;
  } catch (const Error& contradiction) {
    refuse("{}{}: {}", file.value_or("").string(), flags.empty() ? "" : " and the flags",
           contradiction.what());
  } catch (const nlohmann::json::type_error&) {
    refuse("the command line is not valid UTF-8");
  }
}

}  // namespace floret
