#include "runtime/transport/sockets.hpp"

#include "runtime/wire/frame.hpp"

namespace floret {
namespace {

constexpr int packets_in_flight = 16;
constexpr std::size_t max_frames = 32;

}  // namespace

zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type) {
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::sndhwm, packets_in_flight);
  socket.set(zmq::sockopt::rcvhwm, packets_in_flight);
  socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(wire_size(max_frame_bytes)));
  socket.set(zmq::sockopt::linger, 200);  // Long enough for last words to leave.
  return socket;
}

void set_key(zmq::socket_t& socket, int option, const Key& key) {
  if (zmq_setsockopt(socket.handle(), option, key.data(), key.size()) != 0) throw zmq::error_t();
}

std::string prepare_for(zmq::socket_t& socket, const Address& address) {
  socket.set(zmq::sockopt::ipv6, address.host.find(':') != std::string::npos);
  return "tcp://" + to_string(address);
}

bool has_input(zmq::socket_t& socket) { return socket.get(zmq::sockopt::events) & ZMQ_POLLIN; }

std::optional<Arrival> receive(zmq::socket_t& socket) {
  Arrival arrival;
  zmq::message_t frame;
  do {
    if (!socket.recv(frame, zmq::recv_flags::dontwait)) return std::nullopt;
    arrival.wire_bytes += wire_size(frame.size());
    if (arrival.packet.size() < max_frames) arrival.packet.push_back(frame.to_string());
  } while (frame.more());
  arrival.descriptor = zmq_msg_get(frame.handle(), ZMQ_SRCFD);
  return arrival;
}

// ZeroMQ's RFCs 26 and 23: a name, a nonce, a MAC and flags; then more flags, and a length.
std::size_t wire_size(std::size_t frame_bytes) {
  const std::size_t boxed = frame_bytes + 8 + 8 + 16 + 1;
  return boxed + 1 + (boxed > 255 ? 8 : 1);
}

Flush flush(Outbox& outbox, zmq::socket_t& socket, TcpLine& line, const std::string& routing_id) {
  constexpr auto last = zmq::send_flags::dontwait;
  constexpr auto more = last | zmq::send_flags::sndmore;
  try {
    for (; !outbox.empty(); outbox.pop()) {
      // Only a message's first frame can be turned away.
      if (!routing_id.empty() && !socket.send(zmq::buffer(routing_id), more)) return Flush::blocked;
      const Packet& packet = outbox.front();
      for (const std::string& frame : packet) {
        if (!socket.send(zmq::buffer(frame), &frame == &packet.back() ? last : more)) {
          return Flush::blocked;
        }
        line.note_sent(wire_size(frame.size()));
      }
    }
  } catch (const zmq::error_t&) {
    return Flush::unreachable;
  }
  return Flush::done;
}

}  // namespace floret
