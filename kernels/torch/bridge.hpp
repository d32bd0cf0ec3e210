#pragma once

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <dlfcn.h>

#include "runtime/base/error.hpp"
#include "runtime/base/tensor.hpp"

// Between Floret and LibTorch. Its headers take seconds to compile, so few files include this.
namespace floret {

/// Both settings belong to the calling thread.
inline void use_threads(int threads) {
  if (at::get_num_threads() != threads) at::set_num_threads(threads);
  // LLVM's and Intel's OpenMP spin for 200 ms after each operator. GNU's stops soon by itself.
  static void* const set_spin_milliseconds = dlsym(RTLD_DEFAULT, "kmp_set_blocktime");
  if (set_spin_milliseconds) reinterpret_cast<void (*)(int)>(set_spin_milliseconds)(0);
}

inline at::ScalarType to_torch(DType dtype) {
  switch (dtype) {
    case DType::f16: return at::kHalf;
    case DType::bf16: return at::kBFloat16;
    case DType::i64: return at::kLong;
    case DType::boolean: return at::kBool;
    case DType::f32: break;
  }
  return at::kFloat;
}

/// Refuses a type that Floret does not have.
inline DType from_torch(at::ScalarType type) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::i64, DType::boolean}) {
    if (to_torch(dtype) == type) return dtype;
  }
  refuse("tensors of type {} are not supported", c10::toString(type));
}

/// Shares the elements, and keeps them alive.
inline at::Tensor to_torch(const Tensor& tensor) {
  return at::from_blob(
      tensor.bytes().data(), tensor.shape(), [tensor](void*) {}, to_torch(tensor.dtype()));
}

/// The same, but copies elements that are not contiguous. Autograd's history is left behind.
inline Tensor from_torch(const at::Tensor& tensor) {
  const auto owner = std::make_shared<at::Tensor>(tensor.detach().contiguous());
  return {from_torch(owner->scalar_type()),
          owner->sizes().vec(),
          {owner, static_cast<std::byte*>(owner->data_ptr())}};
}

}  // namespace floret
