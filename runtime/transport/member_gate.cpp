#include "runtime/transport/member_gate.hpp"

#include <sodium.h>
#include <zmq_addon.hpp>

namespace floret {

MemberGate::MemberGate(zmq::context_t& context, const SwarmKey& swarm)
    : socket_(context, zmq::socket_type::rep), member_key_(swarm.member_keys().public_key) {
  socket_.set(zmq::sockopt::linger, 0);
  socket_.bind("inproc://zeromq.zap.01");
}

// ZAP, as ZeroMQ's RFC 27 has it: the request's seventh frame is the caller's CURVE key.
void MemberGate::judge_callers() {
  while (const auto request = receive(socket_)) {
    const Packet& frames = request->packet;
    const bool member = frames.size() == 7 && frames[5] == "CURVE" &&
                        frames[6].size() == member_key_.size() &&
                        sodium_memcmp(frames[6].data(), member_key_.data(), sizeof(Key)) == 0;
    const Packet verdict{"1.0", frames.at(1), member ? "200" : "400", "", "", ""};
    std::vector<zmq::const_buffer> buffers;
    for (const std::string& frame : verdict) buffers.push_back(zmq::buffer(frame));
    zmq::send_multipart(socket_, buffers);
  }
}

}  // namespace floret
