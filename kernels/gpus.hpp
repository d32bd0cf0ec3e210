#pragma once

#include <cstdint>

#include "runtime/model/device_name.hpp"

namespace floret {

/// Zero if LibTorch was built without CUDA, or the machine has no driver.
int count_gpus();
/// Refuses a GPU that this process cannot use, and says why.
void check_usable(DeviceName device);
/// What is free of a usable GPU's own memory.
std::uint64_t free_gpu_memory(DeviceName device);

}  // namespace floret
