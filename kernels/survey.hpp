#pragma once

#include <stop_token>

#include "kernels/model.hpp"
#include "runtime/cluster/messages.hpp"
#include "runtime/config/node_config.hpp"
#include "runtime/wire/record.hpp"

// What a node would be like on this machine, without starting one.
namespace floret {

Arithmetic arithmetic_of(const Model& model, const NodeConfig& config);

/// Of the config's model, or else of its experts. Unless the model's speed is known from an earlier
/// time, it loads the first few blocks and measures that.
Survey take_survey(const NodeConfig& config, const std::stop_token& stop);

}  // namespace floret
