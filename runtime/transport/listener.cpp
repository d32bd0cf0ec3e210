#include "runtime/transport/listener.hpp"

#include <algorithm>

#include "runtime/base/log.hpp"
#include "runtime/wire/credential.hpp"
#include "runtime/wire/refusal.hpp"

namespace floret {
namespace {

constexpr int packets_per_turn = 16;
constexpr Duration longest_silence = std::chrono::seconds(30);
// The last words on a connection that has closed are still to be read.
constexpr Duration longest_silence_once_closed = std::chrono::seconds(1);

}  // namespace

Listener::Listener(zmq::context_t& context, const Address& address, const SwarmKey& swarm,
                   const Identity& self, Admission admission, PortLimits limits)
    : gate_(context, swarm),
      socket_(make_socket(context, zmq::socket_type::router)),
      switchboard_(context, socket_, limits.strangers),
      admission_(std::move(admission)),
      limits_(limits),
      self_(self.id()) {
  socket_.set(zmq::sockopt::zap_domain, "floret");
  socket_.set(zmq::sockopt::curve_server, true);
  socket_.set(zmq::sockopt::router_mandatory, true);
  // Or a second connection with the same credential would never be read, nor its messages freed.
  socket_.set(zmq::sockopt::router_handover, true);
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
  if (!to.outbox.push(std::move(parcel))) {
    close(connection);
  } else if (flush(to) == Flush::unreachable) {
    forget(connection);
  }
}

std::vector<Listener::Request> Listener::service(Time now) {
  gate_.judge_callers();
  switchboard_.update(now);
  std::vector<Request> requests;
  for (int i = 0; i < packets_per_turn && has_room(); ++i) {
    auto arrival = receive(socket_);
    if (!arrival) break;
    if (auto request = accept(std::move(*arrival), now)) requests.push_back(std::move(*request));
  }
  for (auto next = connections_.begin(); next != connections_.end();) {
    auto& [id, connection] = *next++;
    if (flush(connection) == Flush::unreachable) forget(id);
  }
  return requests;
}

void Listener::sweep(Time now) {
  for (auto next = connections_.begin(); next != connections_.end();) {
    const auto& [id, connection] = *next++;
    const Duration silence = now - connection.heard;
    if (silence > longest_silence ||
        (silence > longest_silence_once_closed && !connection.line->is_open())) {
      forget(id);
    }
  }
  switchboard_.sweep(now);
}

std::vector<Backlog> Listener::backlogs() {
  std::vector<Backlog> all = switchboard_.backlogs();
  for (const auto& [id, connection] : connections_) {
    all.push_back({connection.peer, connection.outbox.bytes() + connection.line->backlog(),
                   std::bind_front(&Listener::close, this, id)});
  }
  return all;
}

std::optional<ConnectionId> Listener::identify(const Arrival& arrival, Time now) {
  const std::string& routing_id = arrival.packet.front();
  if (const auto known = by_routing_id_.find(routing_id); known != by_routing_id_.end()) {
    return known->second;
  }
  const auto peer = check_credential(routing_id, self_);
  if (!peer) return std::nullopt;
  Connection fresh{routing_id, *peer, switchboard_.claim(arrival.descriptor, now)};
  if (const auto cause = why_full(*peer)) {
    fresh.outbox.push(Parcel({0, Failure{Fault::busy, *cause}}));
    flush(fresh);
    return std::nullopt;
  }
  connections_.emplace(++last_id_, std::move(fresh));
  return by_routing_id_[routing_id] = last_id_;
}

std::optional<std::string> Listener::why_full(const PeerId& peer) const {
  if (connections_.size() >= limits_.connections) {
    return fmt::format("it is busy: a node takes {} connections", limits_.connections);
  }
  const auto is_own = [&](const auto& entry) { return entry.second.peer == peer; };
  if (std::cmp_less(std::ranges::count_if(connections_, is_own), limits_.connections_of_one)) {
    return std::nullopt;
  }
  return fmt::format("it is busy: one peer may have {} connections", limits_.connections_of_one);
}

std::optional<Listener::Request> Listener::accept(Arrival arrival, Time now) {
  const auto id = identify(arrival, now);
  if (!id) return std::nullopt;
  Connection& from = connections_.at(*id);
  const Caller caller{from.peer, *id};
  from.heard = now;
  from.line->note_taken(arrival.wire_bytes - wire_size(from.routing_id.size()));
  const bool is_owed_a_sign = now - from.answered >= heartbeat_period;
  const std::size_t awaited_bytes = from.assembler.awaited_bytes();
  arrival.packet.erase(arrival.packet.begin());
  auto message = assemble(*id, std::move(arrival.packet), now);
  // A small message may have passed a large one that is still arriving.
  const std::size_t assembled = message && !from.assembler.in_progress() ? awaited_bytes : 0;
  // A ping may be stuck behind a slow upload, so whatever arrives is answered now and then.
  const bool is_ping = message && message->as<Ping>();
  if (is_ping || is_owed_a_sign) reply(*id, Parcel({is_ping ? message->id : 0, Pong{}}), now);
  if (!message || is_ping) return std::nullopt;
  try {
    const std::size_t bytes = std::max({bytes_in(message->tensors), arrival.wire_bytes, assembled});
    Lease permit = admission_.admit(caller.peer, bytes);
    return Request{caller, std::move(*message), std::move(permit)};
  } catch (const Error& error) {
    turn_away(*id, message->id, message->body, error, now);
    return std::nullopt;
  }
}

// A large message is turned away by its envelope, before any of it is kept.
std::optional<Message> Listener::assemble(ConnectionId id, Packet packet, Time now) {
  Connection& from = connections_.at(id);
  const std::size_t paid_for = from.assembler.awaited_bytes();
  try {
    auto message = from.assembler.add(std::move(packet));
    if (const std::size_t awaited = from.assembler.awaited_bytes(); awaited != paid_for) {
      from.room_to_assemble.reset();
      if (awaited > 0) from.room_to_assemble = admission_.memory().claim(from.peer, awaited);
    }
    return message;
  } catch (const Malformed& error) {
    if (!from.assembler.in_progress()) from.room_to_assemble.reset();
    turn_away(id, error.request(), Result{}, error, now);
  } catch (const Error& error) {
    const Envelope dropped = from.assembler.abandon().value_or(Envelope{});
    turn_away(id, dropped.id, dropped.body, error, now);
  }
  return std::nullopt;
}

void Listener::turn_away(ConnectionId connection, RequestId request, const Body& body,
                         const Error& cause, Time now) {
  log::debug("refused a message: {}", cause.what());
  if (const auto news = refusal_of(request, body, Failure::of(cause))) {
    reply(connection, Parcel(*news), now);
  }
}

Flush Listener::flush(Connection& connection) {
  return floret::flush(connection.outbox, socket_, *connection.line, connection.routing_id);
}

void Listener::close(ConnectionId connection) {
  connections_.at(connection).line->cut();
  forget(connection);
}

// Its line is a stranger's again, and so will be cut.
void Listener::forget(ConnectionId connection) {
  by_routing_id_.erase(connections_.at(connection).routing_id);
  connections_.erase(connection);
}

bool Listener::is_blocked() const {
  return std::ranges::any_of(connections_,
                             [](const auto& entry) { return !entry.second.outbox.empty(); });
}

Descriptors Listener::descriptors() const {
  return {gate_.descriptor(), socket_.get(zmq::sockopt::fd), switchboard_.descriptor()};
}

}  // namespace floret
