#include "runtime/scheduling/task_pool.hpp"

#include <algorithm>

namespace floret {
namespace {

bool can_share_a_pass(const Task& a, const Task& b) {
  if (a.pass != b.pass || a.blocks != b.blocks || a.rank.priority != b.rank.priority) return false;
  if (a.pass == Pass::step || &a == &b) return true;
  // Each request gets its own adapter's gradient, which a pass sums over all its rows.
  return a.adapters == b.adapters && (a.pass == Pass::forward || a.adapters.empty());
}

}  // namespace

void TaskPool::add(Task task) {
  if (task.tokens() > limits_.max_batch_size) {
    task.done(Error(Fault::mistake, fmt::format("a task of {} tokens exceeds max_batch_size ({})",
                                                task.tokens(), limits_.max_batch_size)));
  } else if (is_full_for(task.owner)) {
    task.done(Error(Fault::busy, fmt::format("busy: {} tasks are waiting", tasks_.size())));
  } else {
    const Place place{task.rank, ++added_};
    tasks_.emplace(place, std::move(task));
  }
}

bool TaskPool::is_full_for(const PeerId& owner) const {
  if (tasks_.size() >= limits_.max_tasks) return true;
  const auto is_own = [&](const auto& entry) { return entry.second.owner == owner; };
  return tasks_.size() >= limits_.max_tasks_of_one &&
         std::cmp_greater_equal(std::ranges::count_if(tasks_, is_own), limits_.max_tasks_of_one);
}

std::optional<Batch> TaskPool::form_batch(Time now) {
  std::erase_if(tasks_, [](const auto& entry) { return entry.second.cancelled.stop_requested(); });
  if (tasks_.empty()) return std::nullopt;
  std::vector<Place> chosen;
  std::int64_t tokens = 0;
  int room = limits_.max_batch_size;
  bool full = false;
  for (const auto& [place, task] : tasks_) {
    if (!can_share_a_pass(task, tasks_.begin()->second)) continue;
    full = task.least_tokens() > room;
    if (full) break;
    room -= task.least_tokens();
    tokens += task.tokens();
    chosen.push_back(place);
  }
  if (!full && tokens < limits_.min_batch_size && now < due()) return std::nullopt;
  Batch batch;
  for (const Place& place : chosen) batch.push_back(std::move(tasks_.extract(place).mapped()));
  return batch;
}

void TaskPool::put_back(Batch batch) {
  for (; !batch.empty(); batch.pop_back()) {
    tasks_.emplace(Place{batch.back().rank, --put_back_}, std::move(batch.back()));
  }
}

std::optional<Rank> TaskPool::first_rank() const {
  if (tasks_.empty()) return std::nullopt;
  return tasks_.begin()->second.rank;
}

std::optional<PoolKind> TaskPool::kind() const {
  if (tasks_.empty()) return std::nullopt;
  return tasks_.begin()->second.pool_kind();
}

std::optional<Time> TaskPool::due() const {
  const auto rank = first_rank();
  if (!rank) return std::nullopt;
  return rank->arrival + limits_.max_batch_wait;
}

}  // namespace floret
