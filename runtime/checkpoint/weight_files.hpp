#pragma once

#include "runtime/checkpoint/safetensors.hpp"

namespace floret {

/// Every tensor of model.safetensors, or else of the shards that its index names.
StoredTensors read_weight_headers(Repository& repository);

/// If the model has weights only in a format that Floret does not read, refuses it saying so.
void refuse_other_formats(Repository& repository);

}  // namespace floret
