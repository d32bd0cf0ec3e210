#pragma once

#include <functional>

#include "runtime/config/node_config.hpp"

namespace floret {

std::vector<DeviceName> first_gpus(int count);

/// Names with commas between them. A bare "cuda" gives none, which stands for every GPU.
std::vector<DeviceName> parse_devices(std::string_view text);

/// Refuses a GPU with the tuned kernels.
void check_device_choice(const NodeConfig& config);

/// How each of a node's devices computes. There is at least one, and a GPU that was asked for may
/// not exist. Counting GPUs starts their driver, so that is done only where the count decides.
std::vector<ComputeOptions> choose_devices(const NodeConfig& config,
                                           const std::function<int()>& count_gpus);

}  // namespace floret
