#pragma once

#include <memory>
#include <stop_token>

#include "runtime/http/message.hpp"

namespace floret::http {

class ReplySlot;

/// The way to answer one request. Any thread may use it, even after the server is gone, and no
/// call blocks. The first answer counts. If the last copy is dropped too soon, the client gets a
/// 500, or a stream that visibly breaks off.
class Reply {
public:
  explicit Reply(const std::shared_ptr<ReplySlot>& slot);

  void send(Response response) const;

  /// Starts a stream, whose first piece is the response's body.
  void begin(Response response) const;
  /// False if the client will not get it. One that has fallen too far behind is dropped.
  bool write(std::string_view piece) const;
  void end() const;

  /// Stopped if the connection ends before the whole answer is sent. Callbacks on it run on the
  /// server's thread, so they must not block.
  std::stop_token client_gone() const;

private:
  std::shared_ptr<ReplySlot> slot_;
};

}  // namespace floret::http
