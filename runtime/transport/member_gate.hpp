#pragma once

#include "runtime/transport/sockets.hpp"

namespace floret {

/// Lets only those who hold the swarm's key finish a handshake with a context's sockets. Without it
/// CURVE admits anyone, so it must be made before them, and outlive them.
class MemberGate {
public:
  MemberGate(zmq::context_t& context, const SwarmKey& swarm);

  /// Gives each handshake that waits its verdict.
  void judge_callers();
  int descriptor() const { return socket_.get(zmq::sockopt::fd); }

private:
  zmq::socket_t socket_;
  Key member_key_;
};

}  // namespace floret
