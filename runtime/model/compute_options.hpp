#pragma once

#include <optional>

#include "runtime/model/device_name.hpp"
#include "runtime/model/weight_type.hpp"

namespace floret {

/// Which form of each op runs. LibTorch's is the reference; only the tuned one is bit-exact.
enum class Kernels { tuned, libtorch };

struct ComputeOptions {
  std::optional<WeightType> weights;  ///< Absent keeps the checkpoint's type.
  Kernels kernels = Kernels::tuned;
  int threads = 1;
  DeviceName device;  ///< A GPU needs the LibTorch kernels.
};

}  // namespace floret
