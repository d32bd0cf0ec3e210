#pragma once

#include "runtime/model/config.hpp"

// What a config.json says of rotary positions, as far as it decides the context. Nodes and the
// Python client must agree on that.
namespace floret {

/// From either spelling: "rope_parameters" or "rope_scaling".
Config find_rope_section(const Config& config);
/// The key under which that section names its kind of scaling.
std::string kind_key_of(const Config& rope);
/// The context before any scaling.
int trained_context(const Config& config, const Config& rope, int context_length);
double yarn_factor(const Config& rope, int trained, int context);

/// The config's own context, or as far as YaRN stretches the trained one if that is further.
int stretched_context(const Config& config, int context_length);

}  // namespace floret
