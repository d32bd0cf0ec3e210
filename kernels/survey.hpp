#pragma once

#include <stop_token>

#include "kernels/model.hpp"
#include "runtime/cluster/messages.hpp"
#include "runtime/placement/memory.hpp"
#include "runtime/placement/speed_cache.hpp"

// What a node would be like on this machine, without starting one.
namespace floret {

/// Refuses a GPU that was asked for and is not there.
std::vector<ComputeOptions> usable_devices(const NodeConfig& config);
/// Of each of those, as it is now.
std::vector<DeviceMemory> free_memory_of(std::span<const ComputeOptions> devices);

/// With what the checkpoint's blocks would take in smaller types, for advice.
Footprint footprint_of(const Model& model, const std::shared_ptr<const Checkpoint>& checkpoint,
                       std::uint64_t expert_bytes);

Arithmetic arithmetic_of(const Model& model, const NodeConfig& config);
/// For the model on its own device.
SpeedCache speed_cache_of(const Model& model, const ModelCard& card, const NodeConfig& config);

/// Of the config's model, or else of its experts. Unless the model's speed is known from an earlier
/// time, it loads the first few blocks and measures that.
Survey take_survey(const NodeConfig& config, const std::stop_token& stop);

}  // namespace floret
