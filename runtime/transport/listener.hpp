#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/transport/admission.hpp"
#include "runtime/transport/caller.hpp"
#include "runtime/transport/member_gate.hpp"
#include "runtime/transport/sockets.hpp"
#include "runtime/transport/switchboard.hpp"

namespace floret {

struct PortLimits {
  std::size_t connections = 4096;
  std::size_t connections_of_one = 1024;  ///< All of a user's processes are one peer.
  std::size_t strangers = 512;
};

/// A node's port: it admits members only, and answers pings, malformed messages and those that
/// find no room by itself.
class Listener {
public:
  struct Request {
    Caller caller;
    Message message;
    Lease permit;
  };

  /// Fault::busy when the port is in use.
  Listener(zmq::context_t& context, const Address& address, const SwarmKey& swarm,
           const Identity& self, Admission admission, PortLimits limits = {});

  std::uint16_t port() const { return port_; }
  /// Dropped if that connection has closed.
  void reply(ConnectionId connection, Parcel parcel, Time now);
  /// Sends what is due, and returns a request for each idle handler at most.
  std::vector<Request> service(Time now);
  /// Ends the connections that have closed, fallen silent or never proved themselves.
  void sweep(Time now);
  /// Valid until the next call.
  std::vector<Backlog> backlogs();
  Descriptors descriptors() const;

  bool is_blocked() const;
  bool has_input() { return floret::has_input(socket_); }
  bool has_room() const { return admission_.idle_handlers() > 0; }

private:
  struct Connection {
    std::string routing_id;
    PeerId peer{};
    std::shared_ptr<TcpLine> line;
    Time heard;
    Time answered;
    Outbox outbox;
    Assembler assembler;
    Lease room_to_assemble;
  };

  std::optional<ConnectionId> identify(const Arrival& arrival, Time now);
  std::optional<std::string> why_full(const PeerId& peer) const;
  std::optional<Request> accept(Arrival arrival, Time now);
  std::optional<Message> assemble(ConnectionId id, Packet packet, Time now);
  void turn_away(ConnectionId connection, RequestId request, const Body& body, const Error& cause,
                 Time now);
  Flush flush(Connection& connection);
  void close(ConnectionId connection);
  void forget(ConnectionId connection);

  MemberGate gate_;
  zmq::socket_t socket_;
  Switchboard switchboard_;
  Admission admission_;
  PortLimits limits_;
  PeerId self_;
  std::uint16_t port_ = 0;
  ConnectionId last_id_ = 0;
  std::map<ConnectionId, Connection> connections_;
  std::map<std::string, ConnectionId> by_routing_id_;
};

}  // namespace floret
