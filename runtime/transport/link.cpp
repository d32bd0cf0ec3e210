#include "runtime/transport/link.hpp"

#include "runtime/wire/credential.hpp"

namespace floret {
namespace {

constexpr Duration longest_silence = std::chrono::seconds(3);
constexpr Duration longest_disuse = std::chrono::seconds(30);
constexpr int packets_per_turn = 16;
constexpr int handshake_failures = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                                   ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                                   ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

constexpr int events_to_watch =
    ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CLOSED | ZMQ_EVENT_DISCONNECTED | handshake_failures;

std::string describe_loss(int event) {
  if (event & handshake_failures) return "it is another node now, or has another swarm key";
  return event == ZMQ_EVENT_CLOSED ? "nothing accepts connections there" : "the connection closed";
}

}  // namespace

Link::Link(zmq::context_t& context, const Endpoint& node, const SwarmKey& swarm,
           const Identity& self, Time now)
    : socket_(make_socket(context, zmq::socket_type::dealer)),
      monitor_(context, socket_, events_to_watch),
      targets_(resolve_soon(node.address)),
      used_(now) {
  const auto node_key = curve_key_of(node.id);
  if (!node_key) fail(Fault::gone, "its id is not a key");
  const CurveKeys member = swarm.member_keys();
  socket_.set(zmq::sockopt::routing_id, make_credential(self, node.id));
  socket_.set(zmq::sockopt::reconnect_ivl, -1);
  set_key(socket_, ZMQ_CURVE_SERVERKEY, *node_key);
  set_key(socket_, ZMQ_CURVE_PUBLICKEY, member.public_key);
  set_key(socket_, ZMQ_CURVE_SECRETKEY, member.secret_key);
  connect_once_resolved(now);
}

// ZeroMQ would resolve a name on its one I/O thread, and only in one family.
void Link::connect_once_resolved(Time now) {
  if (targets_.wait_for(Duration::zero()) != std::future_status::ready) return;
  const auto targets = targets_.get();
  heard_ = now;
  if (targets.empty()) {
    loss_ = "its host name does not resolve";
    return;
  }
  try {
    socket_.connect(prepare_for(socket_, targets.front().numeric()));
    ping(now);
  } catch (const zmq::error_t& error) {
    loss_ = error.what();
  }
}

Link::~Link() {
  const int no_linger = 0;
  if (!is_up()) zmq_setsockopt(socket_.handle(), ZMQ_LINGER, &no_linger, sizeof no_linger);
}

void Link::send(Parcel parcel, Time now) {
  used_ = now;
  if (!outbox_.push(std::move(parcel))) loss_ = "it has stopped reading";
  flush(outbox_, socket_, line_);
}

std::vector<Message> Link::service(Time now) {
  if (targets_.valid()) connect_once_resolved(now);
  if (targets_.valid()) return {};
  if (now - pinged_ >= heartbeat_period) ping(now);
  flush(outbox_, socket_, line_);
  std::vector<Message> messages;
  try {
    read(messages, now);
  } catch (const Malformed& error) {
    loss_ = fmt::format("its message was refused: {}", error.what());
  }
  // A node's last words come before the news of its death.
  if (!loss_ && !has_input()) check_connection(now);
  return messages;
}

void Link::read(std::vector<Message>& messages, Time now) {
  for (int i = 0; i < packets_per_turn; ++i) {
    auto arrival = receive(socket_);
    if (!arrival) return;
    heard_ = now;
    line_.note_taken(arrival->wire_bytes);
    auto message = assembler_.add(std::move(arrival->packet));
    if (!message) continue;
    if (message->as<Pong>()) {
      note_pong(message->id, now);
    } else if (message->id == 0 && message->as<Failure>()) {
      loss_ = message->as<Failure>()->message;
    } else {
      messages.push_back(std::move(*message));
    }
  }
}

void Link::ping(Time now) {
  pinged_ = now;
  outbox_.push(Parcel({++pings_, Ping{}}));
  flush(outbox_, socket_, line_);
}

void Link::note_pong(RequestId id, Time now) {
  if (round_trip_ && id != pings_) return;
  const Duration sample = now - pinged_;
  // The first ping waited for the handshake, so a second one follows at once.
  if (!round_trip_) ping(now);
  // Queues only ever add to a round trip, so a faster sample is believed at once.
  round_trip_ = std::min(sample, (round_trip_.value_or(sample) * 7 + sample) / 8);
}

void Link::check_connection(Time now) {
  while (const auto report = monitor_.next()) {
    if (report->event != ZMQ_EVENT_CONNECTED) {
      loss_ = describe_loss(report->event);
      return;
    }
    line_.attach(report->descriptor);
  }
  if (now - heard_ > longest_silence) {
    loss_ = fmt::format("it has not answered for {}", format_duration(longest_silence));
  }
}

bool Link::is_idle(Time now) const { return now - used_ > longest_disuse && !is_blocked(); }

Descriptors Link::descriptors() const {
  return {socket_.get(zmq::sockopt::fd), monitor_.descriptor()};
}

std::size_t Link::backlog() const {
  return outbox_.bytes() + line_.backlog() + assembler_.awaited_bytes();
}

}  // namespace floret
