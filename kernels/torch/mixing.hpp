#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/ops/feed_forward.hpp"
#include "kernels/ops/form.hpp"

namespace floret {

using RunExpert =
    std::function<at::Tensor(const GatedMlp&, const TokenBatch&, const at::Tensor& rows)>;

/// Ops::mix. The host waits for the device only in training, or when an expert has LoRA.
at::Tensor mix_experts(const at::Tensor& x, const at::Tensor& scores, const Mixture& mixture,
                       const TokenBatch& batch, const RunExpert& run);

}  // namespace floret
