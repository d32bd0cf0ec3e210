#include "runtime/net/probe.hpp"

#include <cerrno>
#include <cstring>

#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include "runtime/base/files.hpp"

namespace floret {

Presence probe(const Address& address) {
  const auto targets = resolve(address);
  if (targets.empty()) return Presence::unknown_host;
  const SocketAddress& target = targets.front();
  const Descriptor socket(::socket(target.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 0, .tv_usec = 500'000};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    ::setsockopt(socket.get(), SOL_SOCKET, option, &patience, sizeof patience);
  }
  if (::connect(socket.get(), target.get(), target.length) != 0) {
    return errno == ECONNREFUSED ? Presence::refused : Presence::silent;
  }
  // A running ZeroMQ socket speaks first, and with this byte.
  unsigned char greeting = 0;
  ::recv(socket.get(), &greeting, 1, 0);
  return greeting == 0xFF ? Presence::node : Presence::silent;
}

std::string explain_silence(const Address& address, Presence presence) {
  const std::string name = to_string(address);
  switch (presence) {
    case Presence::unknown_host: return fmt::format("the host name in {} does not resolve", name);
    case Presence::refused:
      return fmt::format("nothing listens at {}: start `floret serve` there, or correct --join",
                         name);
    case Presence::node:
      return fmt::format(
          "the node at {} does not answer us: most likely the swarm key is wrong (use `floret "
          "invite` there and `floret join` here), or else UDP is blocked on that port",
          name);
    case Presence::silent: break;
  }
  return fmt::format("{} is unreachable: check the address, and that TCP and UDP get through",
                     name);
}

std::optional<std::uint16_t> try_port(const Address& address) {
  const auto targets = resolve(address);
  if (targets.empty()) return std::nullopt;
  SocketAddress local = targets.front();
  const Descriptor tcp(::socket(local.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const Descriptor udp(::socket(local.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const int despite_old_connections = 1;
  ::setsockopt(tcp.get(), SOL_SOCKET, SO_REUSEADDR, &despite_old_connections, sizeof(int));
  if (::bind(tcp.get(), local.get(), local.length) != 0 ||
      ::getsockname(tcp.get(), local.get(), &local.length) != 0 ||
      ::bind(udp.get(), local.get(), local.length) != 0) {
    return std::nullopt;
  }
  return local.numeric().port;
}

std::optional<std::string> local_host_towards(const Address& peer) {
  for (const SocketAddress& target : resolve(peer)) {
    const Descriptor socket(::socket(target.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    SocketAddress local;
    if (::connect(socket.get(), target.get(), target.length) == 0 &&
        ::getsockname(socket.get(), local.get(), &local.length) == 0) {
      return local.numeric().host;
    }
  }
  return std::nullopt;
}

std::optional<std::string> outward_host(const Address& wildcard) {
  const bool ipv6 = wildcard.host == "::";
  ifaddrs* interfaces = nullptr;
  if (::getifaddrs(&interfaces) != 0) return std::nullopt;
  std::optional<std::string> found;
  for (const ifaddrs* entry = interfaces; entry != nullptr && !found; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != (ipv6 ? AF_INET6 : AF_INET) ||
        (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING) {
      continue;
    }
    SocketAddress local;
    local.length = ipv6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
    std::memcpy(local.get(), entry->ifa_addr, local.length);
    if (const Address address = local.numeric(); !address.host.starts_with("fe80:")) {
      found = address.host;
    }
  }
  ::freeifaddrs(interfaces);
  return found;
}

}  // namespace floret
