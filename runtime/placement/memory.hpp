#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>
#include <vector>

#include "runtime/config/node_config.hpp"
#include "runtime/model/model_shape.hpp"

namespace floret {

/// What this process could still take: the least of the machine's and its cgroups' headroom.
std::uint64_t free_memory(const std::filesystem::path& root = "/");

/// What a model costs a node.
struct Footprint {
  ModelShape shape;
  std::uint64_t block_bytes = 0;
  std::uint64_t page_bytes = 0;
  /// What a block would take in each type that is smaller than the chosen one.
  std::vector<std::pair<WeightType, std::uint64_t>> smaller_blocks;
  /// Of the experts that the node has loaded beside it.
  std::uint64_t expert_bytes = 0;
};

struct MemoryPlan {
  int blocks = 0;
  std::uint64_t cache_pages = 0;
};

/// As many blocks as were asked for, or else as fit, with their cache and the scratch of a batch.
/// Refuses what exceeds max_memory, and says what it would take.
MemoryPlan plan_memory(const NodeConfig& config, const Footprint& model, std::uint64_t free);

/// Refuses experts that exceed max_memory, or without it the memory to spare.
void check_expert_memory(const NodeConfig& config, std::uint64_t bytes, std::uint64_t free);

}  // namespace floret
