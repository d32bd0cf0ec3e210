#pragma once

#include "runtime/base/tensor.hpp"

namespace floret {

/// A linear layer as PyTorch keeps it.
struct Dense {
  Tensor weight;  ///< [outputs, inputs]
  Tensor bias;
};

/// second(gelu(first(x))) for [tokens, inputs], with the tanh GELU and Floret's own kernels.
///
/// Weights that learn cannot be packed once for all. So this packs the tokens as panels instead,
/// which are far fewer, and reads the weights where they lie.
Tensor feed_forward(const Tensor& x, const Dense& first, const Dense& second, int threads);

}  // namespace floret
