#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "runtime/config/node_config.hpp"
#include "runtime/experts/expert_schema.hpp"
#include "runtime/model/model_shape.hpp"

namespace floret {

/// What this process could still take: the least of the machine's and its cgroups' headroom.
std::uint64_t free_memory(const std::filesystem::path& root = "/");

/// The part of that which nodes take unless they are told.
constexpr std::uint64_t memory_to_spare(std::uint64_t free) { return free / 5 * 4; }

/// What this process holds now.
std::uint64_t resident_memory();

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

/// For that many blocks, a full cache and the largest batch.
std::uint64_t memory_needed(const NodeConfig& config, const Footprint& model, int blocks);
/// For a node's experts and their largest batch.
std::uint64_t memory_needed(const NodeConfig& config, const ExpertSchema& schema,
                            std::uint64_t bytes_each);

/// The memory that a device could take: a GPU's own, or the machine's.
struct DeviceMemory {
  DeviceName device;
  std::uint64_t free = 0;
};

struct MemoryPlan {
  struct Share {
    int blocks = 0;
    std::uint64_t cache_pages = 0;
  };

  std::vector<Share> shares;  ///< One for each device.

  int blocks() const;
  std::uint64_t cache_pages() const;
  /// Blocks a second for a token that passes through every share. Zero if that of one device is.
  float speed(const std::function<float(int device)>& speed_of) const;
};

/// As many blocks as were asked for, or else as fit, shared out by the devices' free memory, each
/// share with its cache and the scratch of a batch. Refuses what exceeds max_memory, and says what
/// it would take.
MemoryPlan plan_memory(const NodeConfig& config, const Footprint& model,
                       std::span<const DeviceMemory> devices);

/// Refuses experts that exceed max_memory, or without it the memory to spare.
void check_expert_memory(const NodeConfig& config, std::uint64_t bytes, std::uint64_t free);

}  // namespace floret
