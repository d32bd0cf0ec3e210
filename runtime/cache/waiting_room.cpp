#include "runtime/cache/waiting_room.hpp"

#include <algorithm>

namespace floret {

std::size_t CacheRequest::pages() const {
  std::size_t all = 0;
  for (const auto& [id, claim] : claims) all += claim.pages();
  return all;
}

void WaitingRoom::enter(CacheRequest request, Time now) {
  const bool could_ever_fit = request.pages() <= ledger_.capacity();
  if (!settle(request, could_ever_fit && now < request.deadline && waiting_.size() < capacity)) {
    waiting_.push_back({std::move(request), now});
  }
}

void WaitingRoom::leave(CacheId id) {
  waiting_.remove_if([&](const Waiter& waiter) { return waiter.request.claims.contains(id); });
  tenants_.remove_if([&](const Tenant& tenant) { return tenant.claims.contains(id); });
}

void WaitingRoom::review(Time now) {
  waiting_.remove_if([&](Waiter& waiter) {
    if (now - waiter.since >= patience) make_room(waiter.request.owner, waiter.request.pages());
    return settle(waiter.request, now < waiter.request.deadline);
  });
}

void WaitingRoom::let_grow(const Batch& steps) {
  std::map<PeerId, std::size_t> growth;
  for (const Task& step : steps) {
    std::size_t pages = 0;
    for (const StepRow& row : step.rows) pages += pages_for(row.position + row.count);
    pages *= step.blocks.size();
    const std::size_t charge = ledger_.charge_of(step.cache);
    if (charge > 0 && pages > charge) growth[step.owner] += pages - charge;
  }
  for (const auto& [owner, pages] : growth) make_room(owner, pages);
}

std::size_t WaitingRoom::pages_of(const Tenant& tenant) const {
  std::size_t pages = 0;
  for (const auto& [id, claim] : tenant.claims) pages += ledger_.charge_of(id);
  return pages;
}

// While a request within its share does not fit, some other peer must have more than a share. So
// none who is admitted this way is evicted in turn, unless more peers come.
void WaitingRoom::make_room(const PeerId& owner, std::size_t pages) {
  if (pages <= ledger_.free_pages()) return;
  std::map<PeerId, std::size_t> held{{owner, pages}};
  for (const Tenant& tenant : tenants_) held[tenant.owner] += pages_of(tenant);
  const std::size_t share = ledger_.capacity() / held.size();
  if (held[owner] > share) return;
  const auto owners_pages = [&](const Tenant& tenant) { return held[tenant.owner]; };
  while (pages > ledger_.free_pages()) {
    const auto newest = std::ranges::max_element(tenants_, {}, owners_pages);
    if (newest == tenants_.end() || owners_pages(*newest) <= share) return;
    held[newest->owner] -= pages_of(*newest);
    for (const auto& [id, claim] : newest->claims) evict_(id);
    tenants_.erase(newest);
  }
}

bool WaitingRoom::settle(CacheRequest& request, bool may_wait) {
  if (request.pages() <= ledger_.free_pages()) {
    for (const auto& [id, claim] : request.claims) ledger_.try_open(id, claim);
    tenants_.push_front({request.owner, request.claims});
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
