#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/transport/monitor.hpp"
#include "runtime/transport/sockets.hpp"

namespace floret {

/// One connection out to a node. Once it is lost it stays lost, and its owner dials another.
class Link {
public:
  Link(zmq::context_t& context, const Endpoint& node, const SwarmKey& swarm, const Identity& self,
       Time now);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  void send(Parcel parcel, Time now);
  /// Sends what is due, and returns what has arrived.
  std::vector<Message> service(Time now);
  /// This process was not running, so the node's silence meant nothing.
  void excuse_silence(Time now) { heard_ = now; }
  Descriptors descriptors() const;
  /// The bytes that wait in it, in both directions.
  std::size_t backlog() const;
  void give_up(std::string cause) { loss_ = std::move(cause); }

  /// The node has answered on this connection.
  bool is_up() const { return round_trip_ && !loss_; }
  bool is_idle(Time now) const;
  bool is_blocked() const { return !outbox_.empty() || targets_.valid(); }
  bool has_input() { return floret::has_input(socket_); }
  const std::optional<std::string>& loss() const { return loss_; }
  std::optional<Duration> round_trip() const { return round_trip_; }

private:
  void connect_once_resolved(Time now);
  void read(std::vector<Message>& messages, Time now);
  void ping(Time now);
  void note_pong(RequestId id, Time now);
  void check_connection(Time now);

  zmq::socket_t socket_;
  Monitor monitor_;
  TcpLine line_;
  std::future<std::vector<SocketAddress>> targets_;  // Valid until it has connected.
  Outbox outbox_;
  Assembler assembler_;
  Time heard_;
  Time used_;
  Time pinged_;
  RequestId pings_ = 0;
  std::optional<Duration> round_trip_;
  std::optional<std::string> loss_;
};

}  // namespace floret
