#include "kernels/gpus.hpp"

#include <ATen/DeviceAccelerator.h>
#include <ATen/detail/CUDAHooksInterface.h>

#include "runtime/base/error.hpp"

namespace floret {

int count_gpus() { return at::detail::getCUDAHooks().deviceCount(); }

void check_usable(DeviceName device) {
  if (device.is_cpu() || device.index < count_gpus()) return;
  if (!at::detail::getCUDAHooks().hasCUDART()) {
    refuse("this Floret was built without CUDA; use --device cpu, or run scripts/setup --cuda");
  }
  if (count_gpus() == 0) {
    refuse(
        "CUDA finds no GPU; use --device cpu, or check the driver with nvidia-smi, and "
        "CUDA_VISIBLE_DEVICES");
  }
  refuse("there is no {}: the last GPU is cuda:{}", to_string(device), count_gpus() - 1);
}

std::uint64_t free_gpu_memory(DeviceName device) {
  at::detail::getCUDAHooks().init();
  return at::accelerator::getMemoryInfo(static_cast<c10::DeviceIndex>(device.index)).first;
}

}  // namespace floret
