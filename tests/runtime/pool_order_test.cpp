#include <algorithm>
#include <deque>

#include "runtime/scheduling/task_pool.hpp"
#include "tests/support/outcomes.hpp"
#include "tests/support/seeded.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

constexpr PoolLimits limits{.min_batch_size = 4,
                            .max_batch_wait = 5ms,
                            .max_batch_size = 8,
                            .max_tasks = 10,
                            .max_tasks_of_one = 6};

/// A pool, beside a plain list of what should be waiting in it.
class ModelledPool {
public:
  explicit ModelledPool(Dice& dice) : dice_(dice) {}

  void act() {
    now_ += dice_.between(0, 1) * 1ms;
    if (dice_.one_in(3)) {
      take_batch();
    } else if (!waiting_.empty() && dice_.one_in(8)) {
      dice_.pick(waiting_).cancel.request_stop();
    } else {
      add();
    }
    REQUIRE(pool_.size() == waiting_.size());
  }

private:
  struct Entry {
    CacheId name;
    Rank rank;
    PeerId owner;
    BlockRange blocks;
    int tokens;
    std::stop_source cancel;
  };

  void add() {
    const Entry entry{outcomes_.size(),
                      {dice_.between(1, 2), now_ - dice_.between(0, 3) * 1ms},
                      {static_cast<std::uint8_t>(dice_.one_in(3))},
                      {0, dice_.between(1, 2)},
                      dice_.one_in(4) ? dice_.between(1, 9) : 1};
    Awaited& outcome = outcomes_.emplace_back();
    pool_.add({.rank = entry.rank,
               .blocks = entry.blocks,
               .input = Tensor(DType::f32, {entry.tokens, 1}),
               .cache = entry.name,
               .owner = entry.owner,
               .cancelled = entry.cancel.get_token(),
               .done = outcome.completion()});
    const std::size_t own = std::ranges::count(waiting_, entry.owner, &Entry::owner);
    if (entry.tokens > limits.max_batch_size) {
      REQUIRE(outcome.failed(Fault::mistake));
    } else if (waiting_.size() == limits.max_tasks || own == limits.max_tasks_of_one) {
      REQUIRE(outcome.failed(Fault::busy));
    } else {
      REQUIRE(outcome.is_pending());
      waiting_.push_back(entry);
    }
  }

  /// The first task and those like it, in order, up to the first that does not fit.
  std::vector<CacheId> due_batch() const {
    std::vector<CacheId> names;
    int tokens = 0;
    for (const Entry& entry : waiting_) {
      const Entry& first = waiting_.front();
      if (entry.rank.priority != first.rank.priority || entry.blocks != first.blocks) continue;
      tokens += entry.tokens;
      if (tokens > limits.max_batch_size) return names;
      names.push_back(entry.name);
    }
    const bool is_small = !names.empty() && tokens < limits.min_batch_size;
    if (is_small && now_ < waiting_.front().rank.arrival + limits.max_batch_wait) names.clear();
    return names;
  }

  void take_batch() {
    std::erase_if(waiting_, [](const Entry& entry) { return entry.cancel.stop_requested(); });
    std::ranges::stable_sort(waiting_, {}, &Entry::rank);
    Batch batch = pool_.form_batch(now_).value_or(Batch{});
    std::vector<CacheId> names;
    for (const Task& task : batch) names.push_back(task.cache);
    REQUIRE(names == due_batch());
    const auto rest = std::ranges::stable_partition(
        waiting_, [&](const Entry& entry) { return std::ranges::count(names, entry.name) > 0; });
    if (dice_.one_in(4)) {
      pool_.put_back(std::move(batch));  // Ahead of others of the same rank.
    } else {
      waiting_.erase(waiting_.begin(), rest.begin());
    }
  }

  Dice& dice_;
  Time now_{1s};
  std::deque<Awaited> outcomes_;
  std::vector<Entry> waiting_;
  TaskPool pool_{limits};
};

TEST_CASE("a pool gives the batches of a sorted list, through any arrivals, cancels and returns") {
  for_seeds(50, [](Dice& dice) {
    ModelledPool pool(dice);
    for (int action = 0; action < 200; ++action) pool.act();
  });
}

}  // namespace
}  // namespace floret::test
