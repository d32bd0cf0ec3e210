#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/transport/caller.hpp"
#include "runtime/transport/sockets.hpp"

namespace floret {

/// A node's port: it admits members only, and answers pings and malformed messages by itself.
class Listener {
public:
  struct Request {
    Caller caller;
    Message message;
  };

  /// Fault::busy when the port is in use.
  Listener(zmq::context_t& context, const Address& address, const SwarmKey& swarm,
           const Identity& self);

  std::uint16_t port() const { return port_; }
  /// Dropped if that connection has closed.
  void reply(ConnectionId connection, Parcel parcel, Time now);
  /// Sends what is due, and returns at most `room` requests.
  std::vector<Request> service(std::size_t room, Time now);
  Descriptors descriptors() const;

  bool is_blocked() const;
  bool has_input() { return floret::has_input(socket_); }

private:
  struct Connection {
    std::string routing_id;
    PeerId peer{};
    Time heard;
    Time answered;
    Outbox outbox;
    Assembler assembler;
  };

  void admit_members();
  std::optional<ConnectionId> identify(const std::string& routing_id);
  std::optional<Request> accept(Packet packet, Time now);
  void forget(ConnectionId connection);

  zmq::socket_t gate_;
  zmq::socket_t socket_;
  Key member_key_;
  PeerId self_;
  std::uint16_t port_ = 0;
  ConnectionId last_id_ = 0;
  std::map<ConnectionId, Connection> connections_;
  std::map<std::string, ConnectionId> by_routing_id_;
};

}  // namespace floret
