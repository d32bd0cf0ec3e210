#pragma once

#include "runtime/base/units.hpp"
#include "runtime/cluster/credentials.hpp"
#include "runtime/net/address.hpp"

namespace floret {

constexpr std::uint16_t default_agent_port = 7472;

/// Shakes hands with an agent as the operator, and hangs up. CAF reports every failure to connect
/// alike, and may wait for minutes; this throws Fault::gone with the cause and its remedy, in time.
/// The message leaves the agent's address to the caller.
void try_handshake(const Address& agent, const Credentials& credentials, Duration timeout);

}  // namespace floret
