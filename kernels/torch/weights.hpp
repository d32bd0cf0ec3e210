#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/ops/ops.hpp"

namespace floret {

struct Resident {
  /// A matrix of floats is [outputs, inputs]. A quantized one keeps its bytes as they were packed:
  /// [panels, groups, bytes of a group].
  at::Tensor weight;
  at::Tensor bias;   ///< Or undefined.
  at::Tensor stack;  ///< For an expert, the same matrix of all the experts.
  /// The device multiplies this 16-bit type as it is, and sums in float32.
  bool has_narrow_product = false;
};

/// x W + b, differentiable in x. Unless it `is_needed`, only its gradient is right.
at::Tensor apply_linear(const Linear& linear, const at::Tensor& x, bool is_needed);
at::Tensor apply_norm(const Norm& norm, const at::Tensor& x);

/// The float32 [inputs, outputs] matrix of a layer that is small, and float32 already.
at::Tensor matrix_of(const Linear& linear);
/// The same layer of the expert that a one-element `index` names. The host need not know which.
Linear of_expert(const Linear& any, const at::Tensor& index);

}  // namespace floret
