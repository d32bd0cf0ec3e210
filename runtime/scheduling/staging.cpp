#include "runtime/scheduling/staging.hpp"

#include <limits>
#include <numeric>

namespace floret {

Staging::Lane::Lane(Staging& staging, std::function<void()> refill) : staging_(staging) {
  const std::lock_guard lock(staging_.mutex_);
  slot_ = staging_.slots_.emplace(staging_.slots_.end());
  slot_->refill = std::move(refill);
}

Staging::Lane::~Lane() {
  const std::lock_guard lock(staging_.mutex_);
  staging_.recount(*slot_, slot_->kind, 0);
  staging_.slots_.erase(slot_);
  staging_.wake_if_idle();
}

std::optional<Time> Staging::Lane::restage(TaskPool& pool, Time now) {
  const std::lock_guard lock(staging_.mutex_);
  auto& batches = slot_->batches;
  for (; !batches.empty(); batches.pop_back()) pool.put_back(std::move(batches.back()));
  const PoolKind kind = pool.kind().value_or(slot_->kind);
  std::size_t staged = 0;
  while (batches.size() < staging_.prefetch_batches_) {
    auto batch = pool.form_batch(now);
    if (!batch) break;
    staged += batch->size();
    batches.push_back(std::move(*batch));
  }
  staging_.recount(*slot_, kind, staged + pool.size());
  const bool full = batches.size() == staging_.prefetch_batches_;
  slot_->backlog = full ? pool.first_rank() : std::nullopt;
  staging_.wake_if_idle();
  return full ? std::nullopt : pool.due();
}

Staging::Totals Staging::Lane::totals() const {
  const std::lock_guard lock(staging_.mutex_);
  Totals totals = slot_->totals;
  for (const Batch& batch : slot_->batches) totals.waiting += batch.size();
  return totals;
}

Staging::Staging(std::size_t prefetch_batches, Duration ageing, Pacer pacer,
                 std::function<void()> wake)
    : prefetch_batches_(prefetch_batches),
      ageing_(ageing),
      pacer_(std::move(pacer)),
      wake_(std::move(wake)) {}

Staging::Turn Staging::take(Time now) {
  const std::lock_guard lock(mutex_);
  if (const auto priority = std::exchange(running_, std::nullopt)) last_ran_[*priority] = now;
  Slot* first = nullptr;
  std::optional<Rank> first_rank;
  for (Slot& slot : slots_) {
    if (const auto rank = urgency(slot, now); rank && (!first_rank || rank < first_rank)) {
      first = &slot;
      first_rank = rank;
    }
  }
  // If the most urgent work is still in its pool, waiting for the refill keeps the order strict.
  idle_ = first == nullptr || first->batches.empty();
  if (idle_) return {};
  Batch& staged = first->batches.front();
  runs_steps_ = staged.front().pass == Pass::step;
  if (const auto again = runs_steps_ ? pacer_.gather_until(staged, now) : std::nullopt) {
    idle_ = true;
    return {.again = again};
  }
  const std::size_t elsewhere = first->queued - staged.size();
  Batch batch = runs_steps_ ? pacer_.start(staged, now) : std::exchange(staged, Batch());
  recount(*first, first->kind, elsewhere + staged.size());
  if (staged.empty()) first->batches.pop_front();
  running_ = batch.front().rank.priority;
  ++first->totals.batches;
  for (const Task& task : batch)
    first->totals.tokens += task.is_prompt ? task.slice : task.tokens();
  if (first->backlog) first->refill();
  return {std::move(batch)};
}

void Staging::finish(int tokens, Time now) {
  const std::lock_guard lock(mutex_);
  if (runs_steps_) pacer_.finish(tokens, now);
}

std::size_t Staging::queued() const {
  return std::accumulate(queued_.begin(), queued_.end(), std::size_t{0});
}

void Staging::recount(Slot& slot, PoolKind kind, std::size_t queued) {
  // In one step where possible, so that a reader never sees this pool's tasks missing.
  if (kind != slot.kind) {
    queued_.at(static_cast<std::size_t>(slot.kind)) -= std::exchange(slot.queued, 0);
    slot.kind = kind;
  }
  queued_.at(static_cast<std::size_t>(kind)) += queued - std::exchange(slot.queued, queued);
}

std::optional<Rank> Staging::urgency(const Slot& slot, Time now) const {
  auto rank = slot.batches.empty() ? slot.backlog : slot.batches.front().front().rank;
  if (!rank) return std::nullopt;
  const auto ran = last_ran_.find(rank->priority);
  const Time since = ran == last_ran_.end() ? rank->arrival : std::max(rank->arrival, ran->second);
  if (now - since >= ageing_) rank->priority = std::numeric_limits<int>::min();
  return rank;
}

void Staging::wake_if_idle() {
  if (std::exchange(idle_, false)) wake_();
}

}  // namespace floret
