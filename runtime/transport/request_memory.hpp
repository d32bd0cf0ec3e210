#pragma once

#include <cstddef>
#include <memory>

#include "runtime/base/lease.hpp"
#include "runtime/net/keys.hpp"

namespace floret {

/// What a node's requests hold while they arrive, wait and run. A peer may hold no more than it
/// leaves free: half if it is alone, a third if another is as greedy. So a newcomer finds room,
/// and nothing has to be taken back. Copies share one account, and any thread may use it.
class RequestMemory {
public:
  static constexpr std::size_t default_size = 2UL << 30U;

  explicit RequestMemory(std::size_t size = default_size);

  /// Fault::busy beyond the peer's share. Refuses more than it could ever have.
  Lease claim(const PeerId& peer, std::size_t bytes) const;
  /// For what exists already, and so cannot be refused.
  Lease note(const PeerId& peer, std::size_t bytes) const;

  std::size_t size() const { return size_; }
  std::size_t held() const;

private:
  struct Account;

  Lease repay_later(const PeerId& peer, std::size_t bytes) const;

  std::size_t size_;
  std::shared_ptr<Account> account_;
};

}  // namespace floret
