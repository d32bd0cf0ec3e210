#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include <nlohmann/json.hpp>

#include "runtime/cluster/messages.hpp"
#include "runtime/model/model_card.hpp"
#include "runtime/net/address.hpp"

namespace floret {

struct AgentEntry {
  Address address;
  std::optional<std::uint64_t> max_memory;  ///< For all of its nodes together.
  nlohmann::json settings = nlohmann::json::object();
};

/// A node that the file places itself.
struct Pin {
  Address agent;
  BlockRange blocks;
};

/// A model, or a set of experts.
struct Service {
  NodeKind kind = NodeKind::peer;
  std::string name;
  int replicas = 1;
  int most_blocks = max_model_depth;  ///< On one agent.
  std::vector<Pin> pins;
  nlohmann::json settings = nlohmann::json::object();
};

/// What an operator wants to have running.
struct ClusterFile {
  std::filesystem::path credentials;
  nlohmann::json defaults = nlohmann::json::object();
  std::vector<AgentEntry> agents;
  std::vector<Service> services;

  /// Refuses whatever a node would, and names the place in the file.
  static ClusterFile read(const std::filesystem::path& file);

  /// The config of a node of that service there, but for what the agent adds: ports, folders, keys.
  std::string config_for(const Service& service, const AgentEntry& agent,
                         BlockRange blocks = {}) const;
};

}  // namespace floret
