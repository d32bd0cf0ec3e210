#pragma once

#include <optional>
#include <string>

#include "runtime/net/address.hpp"

namespace floret {

/// What a plain TCP connection finds at an address.
enum class Presence { unknown_host, refused, silent, node };

/// Takes at most a second, once the name has resolved.
Presence probe(const Address& address);

/// The likely reason, and its remedy, when nobody at `address` answers the swarm's datagrams.
std::string explain_silence(const Address& address, Presence presence);

/// That port if this machine could listen on it in both TCP and UDP, or any such for port 0.
std::optional<std::uint16_t> try_port(const Address& address);

/// This machine's address on the way to `peer`. Sends nothing.
std::optional<std::string> local_host_towards(const Address& peer);

/// The first address of this machine, in the wildcard's family, that is not loopback.
std::optional<std::string> outward_host(const Address& wildcard);

}  // namespace floret
