#include "runtime/cache/waiting_room.hpp"

namespace floret {

void WaitingRoom::enter(CacheRequest request, Time now) {
  const bool could_ever_fit = request.claim.pages() <= ledger_.capacity();
  if (!settle(request, could_ever_fit && now < request.deadline && waiting_.size() < capacity)) {
    waiting_.push_back(std::move(request));
  }
}

void WaitingRoom::leave(CacheId id) {
  waiting_.remove_if([&](const CacheRequest& request) { return request.id == id; });
}

void WaitingRoom::review(Time now) {
  waiting_.remove_if(
      [&](CacheRequest& request) { return settle(request, now < request.deadline); });
}

bool WaitingRoom::settle(CacheRequest& request, bool may_wait) {
  if (ledger_.try_open(request.id, request.claim)) {
    request.done(Tensor());
    return true;
  }
  if (may_wait) return false;
  request.done(Error(Fault::busy,
                     fmt::format("busy: the session needs {} of KV cache, and {} of kv_cache_size "
                                 "({}) is free",
                                 format_size(request.claim.pages() * page_bytes_),
                                 format_size(ledger_.free_pages() * page_bytes_),
                                 format_size(ledger_.capacity() * page_bytes_))));
  return true;
}

}  // namespace floret
