#pragma once

#include <string>

#include <nlohmann/json_fwd.hpp>

#include "runtime/checkpoint/safetensors.hpp"

namespace floret {

/// Names the recipe. Nodes that follow different ones cannot share a model, so it does not change
/// within a major version. docs/checkpoints.md specifies it.
constexpr const char* digest_recipe = "floret-digest-1";

std::string compute_digest(const nlohmann::json& config, const StoredTensors& tensors,
                           Repository& repository);

}  // namespace floret
