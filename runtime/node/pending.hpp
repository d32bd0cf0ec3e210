#pragma once

#include <memory>

#include "runtime/node/node_network.hpp"

namespace floret {

/// A request or a reply on its way through a node. If it is dropped before it has been dealt with,
/// as in the mailbox of an actor that crashed, its caller gets an error rather than a long wait.
class Pending {
public:
  Pending(const std::shared_ptr<NodeNetwork>& network, Caller from, Message content,
          Permit permit = {})
      : caller(from), message(std::move(content)), network_(network), permit_(std::move(permit)) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending();

  /// The peer whose handler this request is for: a step goes to its session's owner.
  const PeerId& concerns() const;
  bool is_urgent() const;

  void dealt_with() { network_.reset(); }
  void turn_away(const Failure& cause);
  /// Encodes the message, and sends it to the caller.
  void send_as_reply();

  Caller caller;
  Message message;

private:
  std::weak_ptr<NodeNetwork> network_;
  Permit permit_;
};

}  // namespace floret
