#include "runtime/transport/listener.hpp"

#include <algorithm>

#include <sodium.h>
#include <zmq_addon.hpp>

#include "runtime/base/log.hpp"
#include "runtime/wire/credential.hpp"

namespace floret {
namespace {

constexpr std::size_t max_connections = 4096;
constexpr int packets_per_turn = 16;
// ZeroMQ does not say which connection closed, so each is forgotten when its pings stop.
constexpr Duration longest_silence = std::chrono::seconds(30);

}  // namespace

Listener::Listener(zmq::context_t& context, const Address& address, const SwarmKey& swarm,
                   const Identity& self)
    : gate_(context, zmq::socket_type::rep),
      socket_(make_socket(context, zmq::socket_type::router)),
      member_key_(swarm.member_keys().public_key),
      self_(self.id()) {
  // Without a ZAP handler CURVE admits anyone, so the gate comes first and outlives the socket.
  gate_.set(zmq::sockopt::linger, 0);
  gate_.bind("inproc://zeromq.zap.01");
  socket_.set(zmq::sockopt::zap_domain, "floret");
  socket_.set(zmq::sockopt::curve_server, true);
  socket_.set(zmq::sockopt::router_mandatory, true);
  socket_.set(zmq::sockopt::handshake_ivl, 10'000);
  socket_.set(zmq::sockopt::tcp_keepalive, 1);
  socket_.set(zmq::sockopt::tcp_keepalive_idle, 30);
  set_key(socket_, ZMQ_CURVE_SECRETKEY, self.curve_secret());
  try {
    socket_.bind(prepare_for(socket_, address));
  } catch (const zmq::error_t& error) {
    fail(error.num() == EADDRINUSE ? Fault::busy : Fault::internal, "cannot listen on {} (TCP): {}",
         to_string(address), error.what());
  }
  const std::string bound = socket_.get(zmq::sockopt::last_endpoint);
  port_ = static_cast<std::uint16_t>(std::stoi(bound.substr(bound.rfind(':') + 1)));
}

void Listener::reply(ConnectionId connection, Parcel parcel, Time now) {
  const auto found = connections_.find(connection);
  if (found == connections_.end()) return;
  Connection& to = found->second;
  to.answered = now;
  if (!to.outbox.push(std::move(parcel)) ||
      flush(to.outbox, socket_, to.routing_id) == Flush::unreachable) {
    forget(connection);
  }
}

std::vector<Listener::Request> Listener::service(std::size_t room, Time now) {
  admit_members();
  std::vector<Request> requests;
  for (int i = 0; i < packets_per_turn && requests.size() < room; ++i) {
    auto packet = receive_packet(socket_);
    if (!packet) break;
    if (auto request = accept(std::move(*packet), now)) requests.push_back(std::move(*request));
  }
  std::vector<ConnectionId> closed;
  for (auto& [id, connection] : connections_) {
    if (now - connection.heard > longest_silence ||
        flush(connection.outbox, socket_, connection.routing_id) == Flush::unreachable) {
      closed.push_back(id);
    }
  }
  for (const ConnectionId id : closed) forget(id);
  return requests;
}

// ZAP, as ZeroMQ's RFC 27 has it: the request's seventh frame is the caller's CURVE key.
void Listener::admit_members() {
  while (const auto request = receive_packet(gate_)) {
    const Packet& frames = *request;
    const bool member = frames.size() == 7 && frames[5] == "CURVE" &&
                        frames[6].size() == member_key_.size() &&
                        sodium_memcmp(frames[6].data(), member_key_.data(), sizeof(Key)) == 0;
    const Packet verdict{"1.0", frames.at(1), member ? "200" : "400", "", "", ""};
    std::vector<zmq::const_buffer> buffers;
    for (const std::string& frame : verdict) buffers.push_back(zmq::buffer(frame));
    zmq::send_multipart(gate_, buffers);
  }
}

std::optional<ConnectionId> Listener::identify(const std::string& routing_id) {
  if (const auto known = by_routing_id_.find(routing_id); known != by_routing_id_.end()) {
    return known->second;
  }
  if (connections_.size() >= max_connections) return std::nullopt;
  const auto peer = check_credential(routing_id, self_);
  if (!peer) return std::nullopt;
  connections_.emplace(++last_id_, Connection{routing_id, *peer});
  return by_routing_id_[routing_id] = last_id_;
}

std::optional<Listener::Request> Listener::accept(Packet packet, Time now) {
  const auto id = identify(packet.front());
  if (!id) return std::nullopt;
  packet.erase(packet.begin());
  Connection& from = connections_.at(*id);
  from.heard = now;
  try {
    auto message = from.assembler.add(std::move(packet));
    if (message && !message->as<Ping>()) return Request{{from.peer, *id}, std::move(*message)};
    // A ping may be stuck behind a slow upload, so chunks are answered too.
    if (message || now - from.answered >= heartbeat_period) {
      reply(*id, Parcel({message ? message->id : 0, Pong{}}), now);
    }
  } catch (const Malformed& error) {
    log::debug("refused a message: {}", error.what());
    if (error.request() != 0) reply(*id, Parcel({error.request(), Failure::of(error)}), now);
  }
  return std::nullopt;
}

void Listener::forget(ConnectionId connection) {
  by_routing_id_.erase(connections_.at(connection).routing_id);
  connections_.erase(connection);
}

bool Listener::is_blocked() const {
  return std::ranges::any_of(connections_,
                             [](const auto& entry) { return !entry.second.outbox.empty(); });
}

Descriptors Listener::descriptors() const {
  return {gate_.get(zmq::sockopt::fd), socket_.get(zmq::sockopt::fd)};
}

}  // namespace floret
