#pragma once

#include <optional>

#include <zmq.hpp>

namespace floret {

/// What ZeroMQ reports of one socket's connections. It must be dropped before that socket.
class Monitor {
public:
  struct Report {
    int event = 0;
    int descriptor = -1;  ///< Of the connection that was made or has ended.
  };

  Monitor(zmq::context_t& context, zmq::socket_t& socket, int events);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { zmq_socket_monitor(watched_.handle(), nullptr, 0); }

  std::optional<Report> next();
  int descriptor() const { return reports_.get(zmq::sockopt::fd); }

private:
  zmq::socket_t& watched_;
  zmq::socket_t reports_;
};

}  // namespace floret
