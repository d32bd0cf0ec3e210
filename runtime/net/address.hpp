#pragma once

#include <cstdint>
#include <future>
#include <string>
#include <string_view>
#include <vector>

#include <sys/socket.h>

namespace floret {

constexpr std::uint16_t default_port = 7470;
constexpr std::uint16_t default_api_port = 7471;

/// A host name or IP address, and a port that serves for both TCP and UDP.
struct Address {
  std::string host;
  std::uint16_t port = 0;

  /// "host:port", "1.2.3.4:port" or "[::1]:port".
  static Address parse(std::string_view text);
  static Address loopback(std::uint16_t port = default_port) { return {"127.0.0.1", port}; }

  bool is_loopback() const;
  bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
  auto operator<=>(const Address&) const = default;
};

std::string to_string(const Address& address);

/// An address as the operating system takes it.
struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  Address numeric() const;
};

/// IPv4 results first. Empty for a name that does not resolve.
std::vector<SocketAddress> resolve(const Address& address);

/// The same, on a thread of its own if the host is a name: a name server may take many seconds.
std::future<std::vector<SocketAddress>> resolve_soon(const Address& address);

}  // namespace floret
