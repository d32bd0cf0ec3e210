#include "runtime/transport/monitor.hpp"

#include <cstring>

#include "runtime/transport/sockets.hpp"

namespace floret {

Monitor::Monitor(zmq::context_t& context, zmq::socket_t& socket, int events)
    : watched_(socket), reports_(context, zmq::socket_type::pair) {
  const std::string name = fmt::format("inproc://monitor-{}", random_id());
  if (zmq_socket_monitor(socket.handle(), name.c_str(), events) != 0) throw zmq::error_t();
  // A report that found no room would block ZeroMQ's I/O thread.
  reports_.set(zmq::sockopt::rcvhwm, 0);
  reports_.connect(name);
}

std::optional<Monitor::Report> Monitor::next() {
  const auto arrival = receive(reports_);
  if (!arrival) return std::nullopt;
  const char* bytes = arrival->packet.front().data();
  std::uint16_t event = 0;
  std::int32_t value = 0;
  std::memcpy(&event, bytes, sizeof event);
  std::memcpy(&value, bytes + sizeof event, sizeof value);
  return Report{event, value};
}

}  // namespace floret
