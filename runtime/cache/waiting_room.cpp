#include "runtime/cache/waiting_room.hpp"

namespace floret {

std::size_t CacheRequest::pages() const {
  std::size_t all = 0;
  for (const auto& [id, claim] : claims) all += claim.pages();
  return all;
}

void WaitingRoom::enter(CacheRequest request, Time now) {
  const bool could_ever_fit = request.pages() <= ledger_.capacity();
  if (!settle(request, could_ever_fit && now < request.deadline && waiting_.size() < capacity)) {
    waiting_.push_back(std::move(request));
  }
}

void WaitingRoom::leave(CacheId id) {
  waiting_.remove_if([&](const CacheRequest& request) { return request.claims.contains(id); });
}

void WaitingRoom::review(Time now) {
  waiting_.remove_if(
      [&](CacheRequest& request) { return settle(request, now < request.deadline); });
}

bool WaitingRoom::settle(CacheRequest& request, bool may_wait) {
  if (request.pages() <= ledger_.free_pages()) {
    for (const auto& [id, claim] : request.claims) ledger_.try_open(id, claim);
    request.done(Tensor());
    return true;
  }
  if (may_wait) return false;
  request.done(Error(Fault::busy,
                     fmt::format("busy: the session needs {} of KV cache, and {} of kv_cache_size "
                                 "({}) is free",
                                 format_size(request.pages() * page_bytes_),
                                 format_size(ledger_.free_pages() * page_bytes_),
                                 format_size(ledger_.capacity() * page_bytes_))));
  return true;
}

}  // namespace floret
