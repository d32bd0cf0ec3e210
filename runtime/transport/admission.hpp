#pragma once

#include <functional>
#include <memory>

#include "runtime/transport/request_memory.hpp"

namespace floret {

/// The requests that a node has read and not yet handled. A peer's are handled one after another,
/// so however many it sends, they occupy one handler.
class Admission {
public:
  /// So many small requests of a peer's may wait even when its share of the memory is used up.
  /// It must still be able to cancel, to close, and to say that it is alive.
  static constexpr std::size_t free_requests = 16;

  /// `on_room` is called, on any thread, when all handlers were at work and one has finished.
  Admission(int handlers, RequestMemory memory, std::function<void()> on_room);

  std::size_t idle_handlers() const;
  /// The request counts until the lease ends. Throws as RequestMemory::claim does.
  Lease admit(const PeerId& peer, std::size_t bytes) const;
  const RequestMemory& memory() const { return memory_; }

private:
  struct Queues;

  RequestMemory memory_;
  std::shared_ptr<Queues> queues_;  // Leases may outlive this.
};

}  // namespace floret
