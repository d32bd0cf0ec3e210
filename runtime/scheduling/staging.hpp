#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "runtime/scheduling/pacer.hpp"
#include "runtime/scheduling/task_pool.hpp"

namespace floret {

/// Where every pool keeps its next batches ready, and the device takes the most urgent of all.
/// A device in the middle of a batch reads no messages, so this is the one thing that they share.
/// Until it is taken, a staged batch can still be joined, overtaken or cancelled.
class Staging {
  struct Slot;

public:
  struct Totals {
    std::uint64_t batches = 0;
    std::uint64_t tokens = 0;
    std::size_t waiting = 0;
  };

  struct Turn {
    std::optional<Batch> batch;
    /// When to ask again, if steps are being gathered.
    std::optional<Time> again;
  };

  /// One pool's part of the staging.
  class Lane {
  public:
    /// `refill` is called when the device has made room for tasks that are still in the pool.
    Lane(Staging& staging, std::function<void()> refill);
    Lane(const Lane&) = delete;
    Lane& operator=(const Lane&) = delete;
    ~Lane();

    /// Forms this lane's batches afresh. Returns when to do so again, if a small batch is waiting.
    std::optional<Time> restage(TaskPool& pool, Time now);
    /// What the device has taken so far, and the tasks that are staged.
    Totals totals() const;

  private:
    Staging& staging_;
    std::list<Slot>::iterator slot_;
  };

  /// Work of a priority that has not had the device for `ageing` goes first, for one batch.
  /// `wake` is called when there may be work for a device that found none.
  Staging(std::size_t prefetch_batches, Duration ageing, Pacer pacer, std::function<void()> wake);

  /// Called when the last batch has finished.
  Turn take(Time now);
  /// The batch that was taken has computed so many tokens.
  void finish(int tokens, Time now);

  /// Tasks that the device has yet to take, staged or not. These take no lock.
  std::size_t queued(PoolKind kind) const { return queued_.at(static_cast<std::size_t>(kind)); }
  std::size_t queued() const;

private:
  struct Slot {
    std::function<void()> refill;
    std::deque<Batch> batches;
    std::optional<Rank> backlog;  // Of the first task that found no room here.
    Totals totals;
    PoolKind kind = PoolKind::inference;
    std::size_t queued = 0;
  };

  void recount(Slot& slot, PoolKind kind, std::size_t queued);
  std::optional<Rank> urgency(const Slot& slot, Time now) const;
  void wake_if_idle();

  std::size_t prefetch_batches_;
  Duration ageing_;
  Pacer pacer_;
  std::function<void()> wake_;
  mutable std::mutex mutex_;
  std::list<Slot> slots_;
  std::array<std::atomic<std::size_t>, pool_kinds> queued_{};
  std::optional<int> running_;    // The priority of the batch that was taken last,
  std::map<int, Time> last_ran_;  // and when each priority last left the device.
  bool runs_steps_ = false;
  bool idle_ = true;
};

}  // namespace floret
