#pragma once

#include <functional>
#include <list>

#include "runtime/base/units.hpp"
#include "runtime/cache/cache_ledger.hpp"
#include "runtime/scheduling/task.hpp"

namespace floret {

struct CacheRequest {
  CacheClaims claims;  ///< All are granted, or none.
  Time deadline;
  Completion done;
  PeerId owner{};

  std::size_t pages() const;
};

/// Sessions that wait for room in the cache, oldest first. One that fits passes one that does not.
/// A peer may fill the cache, but it is sure of only an even share: beyond that its sessions give
/// way to a peer that has waited and stays within its own. Their clients can replay them.
class WaitingRoom {
public:
  static constexpr std::size_t capacity = 1024;
  /// Room often comes by itself, and a replay is dear. A client waits longer than this.
  static constexpr Duration patience = std::chrono::seconds(3);

  /// `evict` must close that session in the ledger.
  WaitingRoom(CacheLedger& ledger, std::size_t page_bytes, std::function<void(CacheId)> evict)
      : ledger_(ledger), page_bytes_(page_bytes), evict_(std::move(evict)) {}

  void enter(CacheRequest request, Time now);
  /// It no longer waits, or no longer needs its room.
  void leave(CacheId id);
  /// Admits those who fit now, and tells those whose time is up that the node is busy.
  void review(Time now);
  /// Sessions that outgrow their room within their peer's share cannot wait, so others give way
  /// now.
  void let_grow(const Batch& steps);
  bool empty() const { return waiting_.empty(); }

private:
  struct Waiter {
    CacheRequest request;
    Time since;
  };

  struct Tenant {
    PeerId owner{};
    CacheClaims claims;
  };

  bool settle(CacheRequest& request, bool may_wait);
  void make_room(const PeerId& owner, std::size_t pages);
  std::size_t pages_of(const Tenant& tenant) const;

  CacheLedger& ledger_;
  std::size_t page_bytes_;
  std::function<void(CacheId)> evict_;
  std::list<Waiter> waiting_;
  std::list<Tenant> tenants_;  // The newest first.
};

}  // namespace floret
