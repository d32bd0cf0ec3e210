#pragma once

#include <nlohmann/json_fwd.hpp>

#include "runtime/remote/swarm.hpp"

namespace floret {

struct NodeExperts {
  NodeRecord record;
  std::string type;
  ExpertList experts;
};

/// Those of the peers that have experts, and say which.
std::vector<NodeExperts> list_experts(Swarm& swarm, std::span<const Peer> peers);
nlohmann::ordered_json experts_as_json(std::span<const NodeExperts> hosts);
std::string experts_as_text(std::span<const NodeExperts> hosts);

}  // namespace floret
