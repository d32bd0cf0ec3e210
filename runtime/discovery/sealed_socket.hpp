#pragma once

#include <optional>
#include <string>
#include <vector>

#include <opendht/network_utils.h>
#include <poll.h>

#include "runtime/base/files.hpp"
#include "runtime/net/address.hpp"
#include "runtime/net/keys.hpp"

namespace floret {

/// OpenDHT's UDP socket, with every datagram sealed: outsiders can read and store nothing.
class SealedSocket final : public dht::net::DatagramSocket {
public:
  struct Datagram {
    std::string bytes;
    dht::SockAddr sender;
    bool from_client = false;
  };

  /// A node's socket is bound to `address`; a client has none. Fault::busy when it is in use.
  SealedSocket(const SwarmKey& swarm, const std::optional<Address>& address);

  /// The members' datagrams among those that wait.
  std::vector<Datagram> receive();
  void watch(std::vector<pollfd>& descriptors) const;

  int sendTo(const dht::SockAddr& to, const std::uint8_t* data, std::size_t size,
             bool replied) override;
  bool hasIPv4() const override { return static_cast<bool>(ipv4_.socket); }
  bool hasIPv6() const override { return static_cast<bool>(ipv6_.socket); }
  const dht::SockAddr& getBoundRef(sa_family_t family) const override;
  void stop() override {}

private:
  struct Family {
    Descriptor socket;
    dht::SockAddr bound;
  };

  void bind_to(const Address& address);
  std::optional<Datagram> open(std::string_view sealed, const SocketAddress& sender) const;

  SwarmKey swarm_;
  std::uint64_t name_ = random_id();
  bool is_client_;
  Family ipv4_;
  Family ipv6_;
  std::string buffer_ = std::string(65536, 0);
};

}  // namespace floret
