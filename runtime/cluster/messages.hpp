#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/model/block_range.hpp"

// What an operator and an agent tell each other, as JSON. A reader passes over fields that it does
// not know, and gives those that are absent their defaults.
namespace floret {

enum class NodeKind {
  peer,  ///< Hosts nothing. Each agent has one, so that clients outlive any other agent.
  blocks,
  experts,
};

std::string_view name_of(NodeKind kind);

/// The numbers of the GPUs whose memory a node takes. With none, it takes the machine's.
using Gpus = std::vector<int>;

/// A node that an agent is to keep running.
struct NodeOrder {
  NodeKind kind = NodeKind::peer;
  std::string service;  ///< The model, or the experts' uids.
  BlockRange blocks;    ///< To the planner, experts are a model of one block.
  std::string config;   ///< Two orders with the same one ask for the same node.
  std::uint64_t memory = 0;
  std::uint32_t serial = 0;  ///< Higher than that of any node that the operator knew of.
  std::vector<std::string> peers;
  std::int64_t created = 0;  ///< By the operator's clock. Of surplus experts, the newest stop.
  Gpus gpus;

  /// As "blocks-7".
  std::string name() const;
  /// What it may take from a node on those.
  std::uint64_t memory_on(const Gpus& others) const;
};

/// What a running node tells its agent.
struct NodeProgress {
  bool ready = false;
  int loaded_blocks = 0;
  std::string digest;
  std::string weights;
  std::string last_error;
};

/// A node stays `failed` through its restarts, until it is ready again.
enum class Condition { starting, ready, stopping, failed };

std::string_view name_of(Condition condition);

struct NodeReport {
  NodeOrder order;
  Condition condition = Condition::starting;
  NodeProgress progress;
  std::string address;
  std::string metrics;
  int restarts = 0;
};

struct AgentReport {
  int protocol = 0;
  std::string version;
  std::uint64_t instance = 0;  ///< Drawn at its start.
  int cores = 0;
  std::vector<std::string> devices;
  std::uint64_t memory_free = 0;
  std::uint64_t memory_used = 0;
  std::uint64_t memory_alone = 0;         ///< What the program takes without any node.
  std::vector<std::uint64_t> gpu_memory;  ///< What was free on each before any node started.
  std::string last_error;
  std::vector<NodeReport> nodes;
  int failed_stops = 0;  ///< Nodes that failed while stopping, as when experts cannot be saved.
};

/// Bytes, as a function of a node's number of blocks.
struct MemoryCost {
  std::uint64_t fixed = 0;
  std::uint64_t per_block = 0;

  std::uint64_t of(int blocks) const { return fixed + per_block * blocks; }
};

/// What a model, or a node's worth of experts, would cost on one agent.
struct Survey {
  std::string digest;
  int num_blocks = 1;
  MemoryCost at_rest;
  MemoryCost busy;  ///< With a full cache, in the largest pass that inference makes.
  MemoryCost full;  ///< What is set aside: a training pass may be as large as max_batch_size.
  double blocks_per_second = 1;
  double head_in_blocks = 0;  ///< The work of the client's head.
  bool has_checkpoints = false;
  Gpus gpus;
};

template <class Message>
std::string to_text(const Message& message);

/// Fault::internal for what makes no sense, and for a report in another protocol.
template <class Message>
Message from_text(std::string_view text);

}  // namespace floret
