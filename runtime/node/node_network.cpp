#include "runtime/node/node_network.hpp"

#include "runtime/base/environment.hpp"
#include "runtime/base/log.hpp"
#include "runtime/net/probe.hpp"

namespace floret {
namespace {

constexpr int tries_for_a_free_port = 20;

std::optional<std::string> host_towards_peers(const Membership& membership) {
  for (const Address& peer : membership.peers) {
    if (peer.is_loopback()) return peer.host == "::1" ? "::1" : "127.0.0.1";
    if (auto host = local_host_towards(peer)) return host;
  }
  return std::nullopt;
}

Address default_listen(const Membership& membership) {
  if (membership.peers.empty()) return Address::loopback();
  if (const auto host = host_towards_peers(membership)) return {*host, default_port};
  // From loopback it could never reach them, however long it tried.
  fail(Fault::gone,
       "{} does not resolve, or no route leads there, so there is no telling where to listen; "
       "check --join and the network, or give --listen to start anyway",
       to_string(membership.peers.front()));
}

Address numeric(const Address& listen) {
  const auto candidates = resolve(listen);
  if (candidates.empty()) refuse("cannot listen on {}: no such host", to_string(listen));
  return candidates.front().numeric();
}

Address announced(const NodeConfig& config, const Membership& membership, Address bound) {
  if (const auto& given = config.announce) {
    return {given->host, given->port == 0 ? bound.port : given->port};
  }
  if (!bound.is_wildcard()) return bound;
  const Address towards{host_towards_peers(membership).value_or("127.0.0.1")};
  bound.host = towards.is_loopback() ? outward_host(bound).value_or(towards.host) : towards.host;
  return bound;
}

std::optional<std::filesystem::path> state_folder(const NodeConfig& config, std::uint16_t port) {
  if (config.state_dir || port == 0) return config.state_dir;
  return state_home() / "nodes" /
         (config.listen ? fmt::format("{}-{}", config.listen->host, port) : std::to_string(port));
}

// A free UDP port may be taken in TCP.
std::unique_ptr<NodeNetwork> open_at(const NodeConfig& config, const Membership& membership,
                                     const Address& listen) {
  for (int tries = 1;; ++tries) {
    try {
      return std::make_unique<NodeNetwork>(config, membership, listen,
                                           state_folder(config, listen.port));
    } catch (const Error& error) {
      if (error.fault() != Fault::busy || listen.port != 0 || tries == tries_for_a_free_port) throw;
    }
  }
}

}  // namespace

std::unique_ptr<NodeNetwork> NodeNetwork::open(const NodeConfig& config) {
  Membership membership = Membership::resolve(config.join, config.swarm_key);
  const Address listen = config.listen ? *config.listen : default_listen(membership);
  try {
    return open_at(config, membership, listen);
  } catch (const Error& error) {
    if (error.fault() != Fault::busy) throw;
    if (config.listen) {
      fail(Fault::busy, "{} is in use: choose another with --listen, or port 0 for any ({})",
           to_string(listen), error.what());
    }
  }
  log::info("{} is in use, so this node takes a free port", to_string(listen));
  if (!membership.peers_were_named) membership.peers.push_back(listen);
  return open_at(config, membership, {listen.host, 0});
}

NodeNetwork::NodeNetwork(const NodeConfig& config, Membership member, const Address& listen,
                         const std::optional<std::filesystem::path>& state_folder)
    : membership(std::move(member)),
      state(state_folder),
      dht(membership.key, state.identity().id(), listen),
      request_memory(config.request_memory),
      transport(membership.key, state.identity()),
      rpc(transport),
      bound{numeric(listen).host, dht.port()} {
  transport.listen(bound, config.num_handlers, request_memory);
  endpoint = {announced(config, membership, {listen.host, dht.port()}), state.identity().id()};
}

}  // namespace floret
