#pragma once

#include <array>
#include <optional>
#include <string>

#include <zmq.hpp>

#include "runtime/wire/chunking.hpp"

// What both ends of a connection do with a ZeroMQ socket. Nothing here blocks.
namespace floret {

/// How long a connection may be quiet before it says that it is alive.
constexpr Duration heartbeat_period = std::chrono::milliseconds(500);

/// What to poll for one end: its socket, and the one that ZeroMQ reports or asks on.
using Descriptors = std::array<int, 2>;

/// Few packets wait inside ZeroMQ, where a small message could not pass them.
zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type);
void set_key(zmq::socket_t& socket, int option, const Key& key);
/// Sets the socket to the family of a numeric address, and returns the endpoint to use.
std::string prepare_for(zmq::socket_t& socket, const Address& address);

/// Also rearms the socket's descriptor, which signals only changes.
bool has_input(zmq::socket_t& socket);
std::optional<Packet> receive_packet(zmq::socket_t& socket);

enum class Flush { done, blocked, unreachable };

/// Sends what the socket takes now. `routing_id` is empty but for a ROUTER.
Flush flush(Outbox& outbox, zmq::socket_t& socket, const std::string& routing_id = {});

}  // namespace floret
