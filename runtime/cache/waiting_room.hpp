#pragma once

#include <list>
#include <optional>

#include "runtime/base/units.hpp"
#include "runtime/cache/cache_ledger.hpp"
#include "runtime/scheduling/completion.hpp"

namespace floret {

struct CacheRequest {
  CacheClaims claims;  ///< All are granted, or none.
  Time deadline;
  Completion done;

  std::size_t pages() const;
};

/// Sessions that wait for room in the cache, oldest first. One that fits passes one that does not.
class WaitingRoom {
public:
  static constexpr std::size_t capacity = 1024;

  WaitingRoom(CacheLedger& ledger, std::size_t page_bytes)
      : ledger_(ledger), page_bytes_(page_bytes) {}

  void enter(CacheRequest request, Time now);
  void leave(CacheId id);
  /// Admits those who fit now, and tells those whose time is up that the node is busy.
  void review(Time now);
  bool empty() const { return waiting_.empty(); }

private:
  bool settle(CacheRequest& request, bool may_wait);

  CacheLedger& ledger_;
  std::size_t page_bytes_;
  std::list<CacheRequest> waiting_;
};

}  // namespace floret
