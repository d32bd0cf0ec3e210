#include "kernels/gpus.hpp"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>

#include "kernels/torch/transfer.hpp"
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

std::uint64_t free_gpu_memory(DeviceName device) try {
  at::globalContext().lazyInitDevice(at::kCUDA);
  return on_device(device, [&] {
    at::accelerator::emptyCache();  // LibTorch keeps what an earlier node has freed.
    return at::accelerator::getMemoryInfo(to_torch(device).index()).first;
  });
} catch (const Error&) {
  return 0;  // Other programs have left no room even for a context.
}

}  // namespace floret
