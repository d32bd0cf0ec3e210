#pragma once

#include <vector>

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include "kernels/torch/bridge.hpp"
#include "runtime/model/device_name.hpp"

// Between main memory and a device.
namespace floret {

inline at::Device to_torch(DeviceName device) {
  if (device.is_cpu()) return at::kCPU;
  return {at::kCUDA, static_cast<c10::DeviceIndex>(device.index)};
}

/// Only LibTorch's allocator for GPUs has a type for it. The driver and cuBLAS also take memory, as
/// when a thread first multiplies or a kernel is first used.
inline bool is_out_of_memory(const c10::Error& error) {
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) ||
         error.msg().find("DefaultCPUAllocator: can't allocate") != std::string::npos ||
         error.msg().starts_with("CUDA error: out of memory") ||
         error.msg().starts_with("CUDA error: CUBLAS_STATUS_ALLOC_FAILED");
}

/// Runs `action` with that device as the current one. If its memory runs out, that is Fault::busy.
template <class Action>
auto on_device(DeviceName device, Action action) try {
  const c10::DeviceGuard guard(to_torch(device));
  return action();
} catch (const c10::Error& error) {
  if (!is_out_of_memory(error)) throw;
  fail(Fault::busy,
       "{} is out of memory; send fewer tokens at once, or give the node fewer blocks or a smaller "
       "kv_cache_size",
       to_string(device));
}

inline at::Tensor staging_like(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), at::dtype(tensor.scalar_type()).pinned_memory(true));
}

/// Through pinned memory, so the host does not wait. For the CPU it is `host` itself.
inline at::Tensor upload(const at::Tensor& host, at::Device device) {
  if (device.is_cpu()) return host;
  return staging_like(host).copy_(host).to(device, host.scalar_type(), /*non_blocking=*/true);
}

/// Shares the elements, which must outlive it.
template <class Element>
at::Tensor view(const std::vector<Element>& elements) {
  return at::from_blob(const_cast<Element*>(elements.data()), {std::ssize(elements)},
                       c10::CppTypeToScalarType<Element>::value);
}

template <class Element>
at::Tensor upload(const std::vector<Element>& elements, at::Device device) {
  return device.is_cpu() ? view(elements).clone() : upload(view(elements), device);
}

/// Waits for all that the device was given.
inline at::Tensor download(const at::Tensor& tensor) {
  return tensor.is_cpu() ? tensor.contiguous() : staging_like(tensor).copy_(tensor);
}

}  // namespace floret
