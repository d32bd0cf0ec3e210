#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/model/block_range.hpp"
#include "runtime/net/address.hpp"

// Nodes in this process, for code that knows nothing of CAF.
namespace floret {

/// The scheduler that nodes share. It must outlive them.
class ActorSystem {
public:
  ActorSystem();
  ~ActorSystem();

  struct Inside;
  Inside& inside() const { return *inside_; }

private:
  std::unique_ptr<Inside> inside_;
};

class LocalNode {
public:
  struct Ready {
    Address address;
    BlockRange blocks;  ///< Empty for a bootstrap peer.
  };

  LocalNode(ActorSystem& system, const std::string& config);
  /// Stops the node without draining it, and waits for that.
  ~LocalNode();

  /// Waits until the node serves, for the first time or after a move. Nothing once it has stopped,
  /// and an Error if it failed.
  std::optional<Ready> next_ready();
  /// From any thread. The first call drains the node; a second one does not wait for clients.
  void stop() const;

  struct Inside;
  Inside& inside() const { return *inside_; }

private:
  std::unique_ptr<Inside> inside_;
};

}  // namespace floret
