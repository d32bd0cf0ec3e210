#pragma once

#include "kernels/families/family.hpp"

/// Each "model_type", and the function that reads its config.
#define FLORET_FAMILIES(FAMILY)       \
  FAMILY("bloom", read_bloom)         \
  FAMILY("falcon", read_falcon)       \
  FAMILY("gpt2", read_gpt2)           \
  FAMILY("llama", read_llama)         \
  FAMILY("mistral", read_mistral)     \
  FAMILY("mixtral", read_mixtral)     \
  FAMILY("qwen2", read_qwen2)         \
  FAMILY("qwen3", read_qwen3)         \
  FAMILY("qwen3_moe", read_qwen3_moe) \
  FAMILY("RefinedWeb", read_falcon)   \
  FAMILY("RefinedWebModel", read_falcon)

namespace floret {

using FamilyReader = std::unique_ptr<Family>(const Config& config);

/// Finds the family by "model_type".
FamilyReader read_family;

#define FLORET_DECLARE(model_type, reader) FamilyReader reader;
FLORET_FAMILIES(FLORET_DECLARE)
#undef FLORET_DECLARE

}  // namespace floret
