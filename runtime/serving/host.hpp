#pragma once

#include <memory>

#include "runtime/base/guarded.hpp"
#include "runtime/base/lease.hpp"
#include "runtime/cache/activation_cache.hpp"
#include "runtime/cache/adapter_shelf.hpp"
#include "runtime/placement/block_shares.hpp"
#include "runtime/scheduling/task.hpp"
#include "runtime/transport/caller.hpp"
#include "runtime/transport/request_memory.hpp"
#include "runtime/wire/message.hpp"

namespace floret {

/// Names some work when its outcome comes back. Unique within a node.
using Ticket = std::uint64_t;

/// What serving a peer needs of the node. Outcomes come later, never from within a call.
class Host {
public:
  virtual ~Host() = default;

  virtual NodeInfo info() const = 0;
  /// With those that it has claimed and is still loading.
  virtual ExpertList experts() const = 0;
  /// Whether the node is about to stop serving any of these.
  virtual bool is_leaving(BlockRange blocks) const = 0;
  /// A node that is leaving these blocks waits a while for the lease to end. An expert's has no
  /// blocks, and delays only a stop.
  virtual Lease use(BlockRange blocks) = 0;

  virtual std::vector<DeviceRange> split(BlockRange blocks) const = 0;
  virtual Ticket new_ticket() = 0;
  /// Its blocks are all on one device.
  virtual void submit(Ticket ticket, Task task) = 0;
  /// Room in one device's cache, under ids that are tickets.
  virtual Lease reserve(Ticket ticket, int device, CacheClaims claims, Time deadline) = 0;
  /// So many of a step's tokens came from the prefix cache, on every device that it passed.
  virtual void note_reused(std::uint64_t tokens) = 0;

  virtual const RequestMemory& request_memory() = 0;
  virtual Guarded<AdapterShelf>& adapter_shelf() = 0;
  /// Refuses a part that does not fit the block.
  virtual HeldPart pack_adapter(int block, const AdapterPart& part) = 0;
  /// Fault::gone unless the operator has preloaded an adapter with that digest.
  virtual HeldPart preloaded_adapter(const std::string& digest, int block) = 0;
  virtual Guarded<ActivationCache>& activation_cache() = 0;

  virtual void reply(ConnectionId connection, Message message) = 0;
  /// False when there is no working connection to that node.
  virtual bool hand_on(const Endpoint& node, const Message& message) = 0;
  /// Answers the request, once it is known whether the caller can be reached at that address.
  virtual void dial_back(const Caller& caller, RequestId request, const Address& address) = 0;
};

}  // namespace floret
