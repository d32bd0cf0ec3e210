#pragma once

#include "kernels/families/family.hpp"

namespace floret {

using FamilyReader = std::unique_ptr<Family>(const Config& config);

/// Finds the family by "model_type".
FamilyReader read_family;

FamilyReader read_bloom, read_gpt2, read_llama;

}  // namespace floret
