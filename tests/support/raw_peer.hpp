#pragma once

#include <optional>
#include <string>

#include <poll.h>
#include <zmq_addon.hpp>

#include "runtime/base/files.hpp"
#include "runtime/transport/monitor.hpp"
#include "runtime/transport/sockets.hpp"
#include "runtime/wire/credential.hpp"

namespace floret::test {

/// A connection that sends whatever it is told to, and reads only when asked.
class RawPeer {
public:
  RawPeer(const Endpoint& node, const std::optional<SwarmKey>& key, const std::string& credential)
      : socket_(context_, zmq::socket_type::dealer),
        monitor_(context_, socket_, ZMQ_EVENT_DISCONNECTED) {
    socket_.set(zmq::sockopt::routing_id, credential);
    socket_.set(zmq::sockopt::linger, 0);
    socket_.set(zmq::sockopt::reconnect_ivl, -1);
    socket_.set(zmq::sockopt::rcvhwm, 1);
    if (key) {
      set_key(socket_, ZMQ_CURVE_SERVERKEY, curve_key_of(node.id).value_or(Key{}));
      set_key(socket_, ZMQ_CURVE_PUBLICKEY, key->member_keys().public_key);
      set_key(socket_, ZMQ_CURVE_SECRETKEY, key->member_keys().secret_key);
    }
    socket_.connect(prepare_for(socket_, node.address));
  }

  RawPeer(const Endpoint& node, const SwarmKey& key, const Identity& self)
      : RawPeer(node, key, make_credential(self, node.id)) {}

  /// False if there is no room for it now.
  bool send(const Packet& packet) {
    std::vector<zmq::const_buffer> frames;
    for (const std::string& frame : packet) frames.push_back(zmq::buffer(frame));
    return zmq::send_multipart(socket_, frames, zmq::send_flags::dontwait).has_value();
  }

  /// With only so many of its chunks, if it has any.
  void send(const Message& message, std::size_t chunks = SIZE_MAX - 1) {
    Outbox outbox;
    outbox.push(Parcel(message));
    for (std::size_t sent = 0; sent <= chunks && !outbox.empty(); ++sent) {
      send(outbox.front());
      outbox.pop();
    }
  }

  /// One ZeroMQ message of so many frames, each of half a megabyte.
  void send_frames(int frames) {
    static std::string shared(512U << 10U, 'x');
    for (int left = frames; left > 0; --left) {
      const auto more = left > 1 ? zmq::send_flags::sndmore : zmq::send_flags::none;
      zmq::message_t frame(shared.data(), shared.size(), nullptr);
      if (!socket_.send(frame, more | zmq::send_flags::dontwait)) return;
    }
  }

  /// The next message that has arrived, but for pongs.
  std::optional<Message> reply() {
    while (auto arrival = receive(socket_)) {
      auto message = assembler_.add(std::move(arrival->packet));
      if (message && !message->as<Pong>()) return message;
    }
    return std::nullopt;
  }

  bool has_reply() { return has_input(socket_); }
  bool was_cut_off() { return cut_off_ = cut_off_ || monitor_.next(); }

private:
  zmq::context_t context_;
  zmq::socket_t socket_;
  Monitor monitor_;
  Assembler assembler_;
  bool cut_off_ = false;
};

/// A TCP connection from this loopback address that never says anything.
class SilentCaller {
public:
  SilentCaller(const std::string& from, const Address& to)
      : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const SocketAddress source = resolve({from, 0}).at(0);
    const SocketAddress target = resolve(to).at(0);
    if (::bind(socket_.get(), source.get(), source.length) != 0 ||
        ::connect(socket_.get(), target.get(), target.length) != 0) {
      fail(Fault::gone, "cannot connect to {}: {}", to_string(to), system_error_text());
    }
  }

  bool was_cut_off() const {
    pollfd watched{socket_.get(), POLLRDHUP};
    return ::poll(&watched, 1, 0) > 0;
  }

private:
  Descriptor socket_;
};

}  // namespace floret::test
