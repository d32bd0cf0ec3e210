#include "runtime/transport/request_memory.hpp"

#include <map>
#include <mutex>

#include "runtime/base/error.hpp"
#include "runtime/base/units.hpp"

namespace floret {

struct RequestMemory::Account {
  std::mutex mutex;
  std::map<PeerId, std::size_t> by_peer;
  std::size_t total = 0;

  std::size_t held_by(const PeerId& peer) const {
    const auto found = by_peer.find(peer);
    return found == by_peer.end() ? 0 : found->second;
  }

  void add(const PeerId& peer, std::size_t bytes) {
    by_peer[peer] += bytes;
    total += bytes;
  }

  void remove(const PeerId& peer, std::size_t bytes) {
    by_peer[peer] -= bytes;
    if (by_peer[peer] == 0) by_peer.erase(peer);
    total -= bytes;
  }
};

RequestMemory::RequestMemory(std::size_t size)
    : size_(size), account_(std::make_shared<Account>()) {}

Lease RequestMemory::claim(const PeerId& peer, std::size_t bytes) const {
  if (bytes > size_ / 2) {
    refuse("a request needs {}, and one peer may have half of the node's request_memory ({})",
           format_size(bytes), format_size(size_));
  }
  {
    const std::lock_guard lock(account_->mutex);
    const std::size_t own = account_->held_by(peer);
    if (own + bytes + account_->total + bytes > size_) {
      fail(Fault::busy,
           "busy: requests hold {} of the node's request_memory ({}), this peer's {} of it",
           format_size(account_->total), format_size(size_), format_size(own));
    }
    account_->add(peer, bytes);
  }
  return repay_later(peer, bytes);
}

Lease RequestMemory::note(const PeerId& peer, std::size_t bytes) const {
  {
    const std::lock_guard lock(account_->mutex);
    account_->add(peer, bytes);
  }
  return repay_later(peer, bytes);
}

std::size_t RequestMemory::held() const {
  const std::lock_guard lock(account_->mutex);
  return account_->total;
}

Lease RequestMemory::repay_later(const PeerId& peer, std::size_t bytes) const {
  return {account_.get(), [account = account_, peer, bytes](void*) {
            const std::lock_guard lock(account->mutex);
            account->remove(peer, bytes);
          }};
}

}  // namespace floret
