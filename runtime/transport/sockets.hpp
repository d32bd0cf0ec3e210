#pragma once

#include <optional>
#include <string>
#include <vector>

#include <zmq.hpp>

#include "runtime/transport/tcp_line.hpp"
#include "runtime/wire/chunking.hpp"

// What both ends of a connection do with a ZeroMQ socket. Nothing here blocks.
namespace floret {

/// How long a connection may be quiet before it says that it is alive.
constexpr Duration heartbeat_period = std::chrono::milliseconds(500);

/// What to poll for one end: its socket, and those that ZeroMQ reports or asks on.
using Descriptors = std::vector<int>;

/// Few packets wait inside ZeroMQ, where a small message could not pass them.
zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type);
void set_key(zmq::socket_t& socket, int option, const Key& key);
/// Sets the socket to the family of a numeric address, and returns the endpoint to use.
std::string prepare_for(zmq::socket_t& socket, const Address& address);

/// Also rearms the socket's descriptor, which signals only changes.
bool has_input(zmq::socket_t& socket);

struct Arrival {
  Packet packet;
  std::size_t wire_bytes = 0;  ///< With frames that were too many to keep.
  int descriptor = -1;         ///< Of its connection.
};

std::optional<Arrival> receive(zmq::socket_t& socket);
/// What a frame takes on the wire, with CURVE's box and ZeroMQ's header.
std::size_t wire_size(std::size_t frame_bytes);

enum class Flush { done, blocked, unreachable };

/// Sends what the socket takes now. `routing_id` is empty but for a ROUTER.
Flush flush(Outbox& outbox, zmq::socket_t& socket, TcpLine& line,
            const std::string& routing_id = {});

}  // namespace floret
