#pragma once

#include <map>
#include <optional>

#include "runtime/scheduling/task.hpp"

namespace floret {

struct PoolLimits {
  int min_batch_size = 1;     ///< In tokens. A smaller batch waits for company,
  Duration max_batch_wait{};  ///< but no longer than this.
  int max_batch_size = 2048;  ///< In tokens.
  std::size_t max_tasks = 1024;
  std::size_t max_tasks_of_one = 512;  ///< One peer.
};

/// A bounded queue in order of rank, which forms batches.
class TaskPool {
public:
  explicit TaskPool(PoolLimits limits) : limits_(limits) {}

  /// A task that is too large, or that finds the pool full, is told so at once.
  void add(Task task);
  /// The most urgent task with those that can share its pass, unless it should wait for more.
  /// Its prompts have yet to be cut to size.
  std::optional<Batch> form_batch(Time now);
  /// For a batch that has not run after all.
  void put_back(Batch batch);

  /// The most urgent task's.
  std::optional<Rank> first_rank() const;
  std::optional<PoolKind> kind() const;
  /// When that task has waited long enough to run in a batch of any size.
  std::optional<Time> due() const;
  std::size_t size() const { return tasks_.size(); }

private:
  bool is_full_for(const PeerId& owner) const;

  // The number keeps tasks of equal rank in the order in which they came.
  using Place = std::pair<Rank, std::int64_t>;

  PoolLimits limits_;
  std::map<Place, Task> tasks_;
  std::int64_t added_ = 0;
  std::int64_t put_back_ = 0;
};

}  // namespace floret
