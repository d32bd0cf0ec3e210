#include "apps/train_config.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "apps/client_options.hpp"
#include "runtime/config/settings_file.hpp"

namespace floret {
namespace {

using Text = const std::string&;
using enum Option::Kind;

// Short enough that adding it to a time cannot overflow.
constexpr Duration unlimited = std::chrono::years(30);

void reword(std::vector<Option>& options, std::string_view name, std::string_view meaning) {
  std::ranges::find(options, name, &Option::name)->meaning = meaning;
}

}  // namespace

TrainConfig TrainConfig::compose(const ConfigFlags& flags) {
  TrainConfig scratch;
  nlohmann::json settings =
      merge_settings(train_options(scratch), flags.config, flags.overrides, {"steps", "epochs"});
  if (settings["model"].is_null()) refuse("MODEL is required; see --help");
  for (const char* key : {"data", "method", "out"}) {
    if (settings[key].is_null()) refuse("{} is required; see --help", flag_for(key));
  }
  TrainConfig config;
  config.model.swarm.client.timeout = unlimited;
  apply_settings(train_options(config), {settings, JsonPlace("the config")});
  config.training.check();
  return config;
}

std::vector<Option> train_options(TrainConfig& config) {
  std::vector<Option> options{
      {"data", "FILE", R"(JSON Lines of "text", of "prompt" and "completion", or of "messages")",
       [&](Text v) { config.data = v; }, path},
      {"out", "DIR", "Gets the adapter, the checkpoint and the metrics",
       [&](Text v) { config.out = v; }, path},
      {"resume", "", "Go on from the checkpoint there, if it has one",
       [&](Text v) { config.resume = parse_switch(v); }, toggle},
  };
  std::ranges::move(training_options(config.training), std::back_inserter(options));
  options.push_back({"micro_batch_tokens", "TOKENS", "Sent to a node at once (default: 256)",
                     [&](Text v) { config.micro_batch_tokens = parse_within(v, 1, 1 << 20); }});
  std::ranges::move(model_options(config.model), std::back_inserter(options));
  reword(options, "timeout", "The wait for a usable route (default: unlimited)");
  reword(options, "adapter", "Start from this adapter's values");
  return options;
}

}  // namespace floret
