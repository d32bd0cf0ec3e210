#pragma once

#include "runtime/cluster/agent_link.hpp"
#include "runtime/cluster/credentials.hpp"

namespace floret {

/// Connects to an agent as its operator. Fault::gone, with the cause, if that fails.
std::unique_ptr<AgentLink> connect_to_agent(const Credentials& credentials, const Address& agent);

}  // namespace floret
