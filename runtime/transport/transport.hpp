#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "runtime/transport/caller.hpp"
#include "runtime/transport/request_memory.hpp"
#include "runtime/wire/chunking.hpp"

namespace floret {

/// Held until a request has been handled. While as many peers hold one as there are handlers, the
/// node reads no more requests.
using Permit = Lease;

/// Encrypted messages between members. Any thread may send; nothing waits for the network.
class Transport {
public:
  /// Called on the transport's thread, which also keeps heartbeats: they must not block.
  struct Events {
    std::function<void(const Caller&, Message, Permit)> on_request;
    std::function<void(const Endpoint&, Message)> on_reply;
    /// Whatever was in flight to or from that node is lost.
    std::function<void(const Endpoint&, const std::string& cause)> on_loss;
    /// A few times a second.
    std::function<void(Time)> on_tick;
  };

  Transport(const SwarmKey& swarm, const Identity& self);
  ~Transport();

  /// Before start(). Returns the port; Fault::busy when it is in use.
  std::uint16_t listen(const Address& address, int handlers,
                       const RequestMemory& memory = RequestMemory());
  void start(Events events);
  /// No event comes after this has returned.
  void stop();

  /// Connects first if need be.
  void send(const Endpoint& node, Parcel parcel);
  /// Sends only over a connection that is known to work, and otherwise starts making one.
  bool send_if_linked(const Endpoint& node, Parcel parcel);
  void reply(ConnectionId connection, Parcel parcel);
  std::optional<Duration> round_trip(const Endpoint& node) const;

private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace floret
