#pragma once

#include <map>
#include <memory>
#include <vector>

#include "runtime/base/units.hpp"
#include "runtime/transport/backlog.hpp"
#include "runtime/transport/monitor.hpp"
#include "runtime/transport/tcp_line.hpp"

namespace floret {

/// Every TCP connection to a node's port. Until a member has claimed one it is a stranger's, and
/// those are few and short-lived.
class Switchboard {
public:
  static constexpr Duration time_to_prove = std::chrono::seconds(10);

  /// Before the socket is bound.
  Switchboard(zmq::context_t& context, zmq::socket_t& socket, std::size_t max_strangers)
      : monitor_(context, socket, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED),
        max_strangers_(max_strangers) {}

  /// Hears who has come and gone.
  void update(Time now);
  /// The line is no stranger's while the caller holds it. If it has closed, one that does nothing.
  std::shared_ptr<TcpLine> claim(int descriptor, Time now);
  /// Cuts the strangers who are late.
  void sweep(Time now);
  /// Of strangers, who count as one peer.
  std::vector<Backlog> backlogs() const;
  int descriptor() const { return monitor_.descriptor(); }

private:
  struct Entry {
    std::shared_ptr<TcpLine> line;
    std::string host;
    Time accepted;

    bool is_stranger() const { return line.use_count() == 1; }
  };

  void limit_strangers();

  Monitor monitor_;
  std::size_t max_strangers_;
  std::map<int, Entry> lines_;
};

}  // namespace floret
