#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/model/block_range.hpp"
#include "runtime/model/model_card.hpp"
#include "runtime/net/address.hpp"
#include "runtime/net/keys.hpp"

// What a node says about itself. schemas/record.fbs explains each field.
namespace floret {

/// Where a node listens, and the key that it must prove there.
struct Endpoint {
  Address address;
  PeerId id{};

  auto operator<=>(const Endpoint&) const = default;
};

enum class NodeState { joining, online, leaving };

std::string_view name_of(NodeState state);

struct Arithmetic {
  std::string weights;
  std::string cache;
  std::string device;
  std::string kernels;
  std::string wire;

  bool operator==(const Arithmetic&) const = default;
};

struct NodeRecord {
  Endpoint endpoint;
  std::uint64_t sequence = 0;
  NodeState state = NodeState::joining;
  std::string version;
  std::optional<ModelCard> model;
  BlockRange blocks;
  Arithmetic arithmetic;
  float blocks_per_second = 0;
  int capacity = 0;
  bool pinned = false;
  BlockRange target;
  int experts = 0;
  std::uint64_t experts_edition = 0;

  bool holds(std::string_view digest) const { return model && model->digest == digest; }
  bool serves(std::string_view digest) const { return state == NodeState::online && holds(digest); }
};

std::string sign_record(const NodeRecord& record, const Identity& identity);
/// Nothing for a record that is malformed, forged, or of another protocol version.
std::optional<NodeRecord> verify_record(std::string_view bytes);

}  // namespace floret
