#pragma once

#include <functional>
#include <memory>

#include "runtime/base/units.hpp"
#include "runtime/http/reply.hpp"
#include "runtime/net/address.hpp"

namespace floret::http {

struct Limits {
  std::size_t header_bytes = 16U << 10U;  ///< Beyond it, 431.
  std::size_t body_bytes = 1U << 20U;     ///< Beyond it, 413.
  /// Of those that are arriving. Beyond it, 429 for the largest of the client that claims most.
  std::size_t all_bodies_bytes = 128U << 20U;
  /// Beyond it, 503 for the oldest of the client that has most. Those whose answer is being made
  /// are left out of that.
  std::size_t connections = 256;
  /// From a request's first byte to its last; then 408.
  Duration request_time = std::chrono::seconds(30);
  /// How long a connection may go without a request.
  Duration idle_time = std::chrono::seconds(60);
  /// A client is dropped if a stream is written to while more than this still waits for it,
  std::size_t unsent_bytes = 1U << 20U;
  /// or if it takes longer than this over what was waiting, or its machine is that long silent.
  Duration write_time = std::chrono::seconds(30);
};

/// All run on the server's one thread, so they must not block.
struct Handlers {
  std::function<void(Request, Reply)> answer;
  /// Sees a request before its body is read, and may turn it away.
  std::function<std::optional<Response>(const Request&)> screen = [](const Request&) {
    return std::nullopt;
  };
  /// Names the client that a header proves to have sent it. Any other goes by its address.
  std::function<std::optional<std::string>(const Request&)> identify = [](const Request&) {
    return std::nullopt;
  };
  /// Words the server's own refusals.
  std::function<Response(int status, const std::string& cause)> explain =
      [](int status, const std::string& cause) { return Response{status, cause + "\n"}; };
};

/// An HTTP/1.1 server on a thread of its own. A client that closes its half of a connection counts
/// as gone.
class Server {
public:
  /// Port 0 picks a free one. Fault::busy if the port is taken.
  Server(const Address& listen, Limits limits, Handlers handlers);
  /// Drops every connection, and no handler runs afterwards. Not to be called from one.
  ~Server();

  const Address& address() const;

private:
  class Inside;
  std::unique_ptr<Inside> inside_;
};

}  // namespace floret::http
