#pragma once

#include <memory>

#include "runtime/config/node_config.hpp"
#include "runtime/discovery/dht.hpp"
#include "runtime/discovery/membership.hpp"
#include "runtime/node/saved_state.hpp"
#include "runtime/transport/rpc.hpp"

namespace floret {

/// A node's identity, and its port in both protocols.
struct NodeNetwork {
  /// Listens where the config says. Without `listen`, a node that joins another machine listens
  /// on the way to it, and one that finds the default port taken joins whoever has it.
  static std::unique_ptr<NodeNetwork> open(const NodeConfig& config);

  NodeNetwork(const NodeConfig& config, Membership member, const Address& listen,
              const std::optional<std::filesystem::path>& state_folder);

  Membership membership;
  SavedState state;
  Dht dht;
  RequestMemory request_memory;
  Transport transport;
  Rpc rpc;
  Address bound;
  Endpoint endpoint;  ///< As announced.
};

}  // namespace floret
