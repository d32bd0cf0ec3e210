#pragma once

#include <string>

#include "runtime/adapter/adapter.hpp"

/// What the files of an adapter's folder, and the tensors in them, are called.
namespace floret::folder_names {

constexpr const char* config_file = "adapter_config.json";
constexpr const char* weights_file = "adapter_model.safetensors";
constexpr const char* pickle_file = "adapter_model.bin";

constexpr const char* lora_type = "LORA";
constexpr const char* prompt_type = "PROMPT_TUNING";
constexpr const char* deep_prompt_type = "FLORET_DEEP_PROMPT";
constexpr int deep_prompt_version = 1;

constexpr const char* prompt = "prompt_embeddings";
constexpr const char* block_prompts = "block_prompts";

inline std::string module(const Layer& layer) { return "base_model.model." + layer.name; }

inline std::string down(const Layer& layer) {
  const bool table = layer.kind == Layer::Kind::table;
  return module(layer) + (table ? ".lora_embedding_A" : ".lora_A.weight");
}

inline std::string up(const Layer& layer) {
  const bool table = layer.kind == Layer::Kind::table;
  return module(layer) + (table ? ".lora_embedding_B" : ".lora_B.weight");
}

}  // namespace floret::folder_names
