#include <array>

#include <doctest/doctest.h>

#include "runtime/scheduling/run_batch.hpp"
#include "runtime/scheduling/staging.hpp"
#include "tests/support/outcomes.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Names = std::vector<CacheId>;

Time at(Duration since_start) { return Time{since_start}; }

/// A task is known by its `cache`, and arrives as many milliseconds after the start.
Task task(int name, int priority = inference_priority, int tokens = 1) {
  Task task{.rank = {priority, at(name * 1ms)},
            .blocks = {0, 1},
            .input = Tensor(DType::f32, {tokens, 1}),
            .cache = static_cast<CacheId>(name)};
  std::ranges::fill(task.input.floats(), static_cast<float>(name));
  return task;
}

Task watched(Task task, Awaited& outcome) {
  task.done = outcome.completion();
  return task;
}

Names names(const std::optional<Batch>& batch) {
  Names names;
  if (!batch) return names;
  for (const Task& task : *batch) names.push_back(task.cache);
  return names;
}

/// Two pools and a device, without their actors.
struct Scheduler {
  explicit Scheduler(PoolLimits limits = {.max_batch_size = 1}, std::size_t prefetch_batches = 1)
      : staging(prefetch_batches, /*ageing=*/1s, Pacer(limits.max_batch_size), [this] { ++wakes; }),
        pools{TaskPool(limits), TaskPool(limits)} {}

  void add(int pool, Task task) {
    pools.at(pool).add(std::move(task));
    restage(pool);
  }

  std::optional<Time> restage(int pool) { return lanes.at(pool).restage(pools.at(pool), now); }

  Names take() {
    for (const int pool : std::exchange(refills, {})) restage(pool);
    return names(staging.take(now).batch);
  }

  /// Lets the device run that many batches, each for `each`.
  Names run(int batches, Duration each = {}) {
    Names order;
    for (int batch = 0; batch < batches; ++batch, now += each) {
      std::ranges::copy(take(), std::back_inserter(order));
    }
    return order;
  }

  Time now = at(100ms);
  int wakes = 0;
  std::vector<int> refills;
  Staging staging;
  std::array<TaskPool, 2> pools;
  std::array<Staging::Lane, 2> lanes{Staging::Lane(staging, [this] { refills.push_back(0); }),
                                     Staging::Lane(staging, [this] { refills.push_back(1); })};
};

TEST_CASE("tasks run by priority and then arrival, across pools, whatever is prefetched") {
  for (const std::size_t prefetch_batches : {1, 2, 8}) {
    Scheduler device({.max_batch_size = 1}, prefetch_batches);
    device.add(0, task(0, 1));
    CHECK(device.take() == Names{0});
    for (int name = 1; const int priority : {1, 1, 2, 10, 0, 1, 11, 1}) {
      device.add(name == 2 || name >= 7, task(name, priority));
      ++name;
    }
    CHECK(device.run(9) == Names{5, 1, 2, 6, 8, 3, 4, 7});
  }
}

TEST_CASE("tasks count as queued, staged or not, until the device takes them") {
  Scheduler device({.max_batch_size = 2});
  for (int name = 0; name < 5; ++name) device.add(0, task(name));
  Task other = task(5, backward_priority);
  other.pass = Pass::backward;
  device.add(1, std::move(other));
  CHECK((device.staging.queued() == 6 && device.staging.queued(PoolKind::backward) == 1));
  CHECK(device.take() == Names{0, 1});
  CHECK(device.staging.queued() == 4);
  CHECK(device.run(3) == Names{2, 3, 4, 5});
  CHECK(device.staging.queued() == 0);
}

TEST_CASE("tasks of equal rank keep their order, however often they are restaged") {
  Scheduler device({.max_batch_size = 2}, 2);
  for (const int name : {4, 2, 5, 1, 3}) {
    Task same = task(name);
    same.rank.arrival = Time{};
    device.add(0, std::move(same));
  }
  CHECK(device.run(3) == Names{4, 2, 5, 1, 3});
}

TEST_CASE("training gets a turn once it has aged, however much inference waits") {
  Scheduler device;
  device.add(1, task(0, backward_priority));
  for (int name = 1; name <= 9; ++name) device.add(0, task(name));
  CHECK(device.run(6, 300ms) == Names{1, 2, 3, 0, 4, 5});
}

TEST_CASE("an aged backlog of training gets one batch at a time, and inference the rest") {
  Scheduler device;
  for (int name = 0; name < 5; ++name) device.add(1, task(name, backward_priority));
  device.now = at(5s);
  for (int name = 5000; name < 5009; ++name) device.add(0, task(name));
  CHECK(device.run(7, 300ms) == Names{0, 5000, 5001, 5002, 5003, 1, 5004});
}

TEST_CASE("training batches that outlast the ageing period alternate with inference") {
  Scheduler device;
  for (int name = 0; name < 3; ++name) device.add(1, task(name, backward_priority));
  for (int name = 10; name < 13; ++name) device.add(0, task(name));
  CHECK(device.run(6, 2s) == Names{10, 0, 11, 1, 12, 2});
}

TEST_CASE("a batch stops at max_batch_size, and no later task slips ahead") {
  Scheduler device({.max_batch_size = 8});
  for (int name = 0; const int tokens : {3, 3, 3, 1}) device.add(0, task(name++, 1, tokens));
  CHECK(device.take() == Names{0, 1});
  CHECK(device.take() == Names{2, 3});
}

TEST_CASE("a decode step passes prompts that fill a batch, and those that find no room go later") {
  Scheduler device({.max_batch_size = 8});
  for (int name = 0; name < 2; ++name) {
    Task prompt = task(name, 1, 8);
    prompt.is_prompt = true;
    device.add(0, std::move(prompt));
  }
  device.add(0, task(2));
  CHECK(device.take() == Names{2});
  CHECK(device.run(2) == Names{0, 1});
}

TEST_CASE("steps share a batch whatever their adapters, but each gradient needs its own") {
  for (const auto& [pass, batch] :
       {std::pair{Pass::step, Names{0, 1, 2}}, {Pass::forward, {0, 2}}, {Pass::backward, {0}}}) {
    TaskPool pool({});
    for (int name = 0; name < 3; ++name) {
      Task adapted = task(name);
      adapted.pass = pass;
      if (name != 1) adapted.adapters = {nullptr};
      pool.add(std::move(adapted));
    }
    CHECK(names(pool.form_batch(at(1s))) == batch);
  }
}

TEST_CASE("only tasks of one pass, range and priority share a batch") {
  TaskPool pool({});
  Task other = task(1);
  SUBCASE("pass") { other.pass = Pass::forward; }
  SUBCASE("range") { other.blocks = {0, 2}; }
  SUBCASE("priority") { other.rank.priority = backward_priority; }
  pool.add(task(0));
  pool.add(std::move(other));
  pool.add(task(2));
  CHECK(names(pool.form_batch(at(1s))) == Names{0, 2});
}

TEST_CASE("a batch under min_batch_size waits for company, or until max_batch_wait") {
  Scheduler device({.min_batch_size = 4, .max_batch_wait = 200ms});
  device.add(0, task(0));
  CHECK(device.restage(0) == at(200ms));
  CHECK(device.take().empty());
  SUBCASE("company comes") {
    device.add(0, task(1, 1, 3));
    CHECK(device.take() == Names{0, 1});
  }
  SUBCASE("the wait ends") {
    device.now = at(200ms);
    CHECK_FALSE(device.restage(0));
    CHECK(device.take() == Names{0});
  }
}

TEST_CASE("a small batch does not wait when the next task could never join it") {
  Scheduler device({.min_batch_size = 4, .max_batch_wait = 1h, .max_batch_size = 4});
  device.add(0, task(0));
  device.add(0, task(1, 1, 4));
  CHECK(device.run(2) == Names{0, 1});
}

TEST_CASE("a task over max_batch_size is refused by name, and a full pool is busy") {
  Awaited large;
  Awaited late;
  TaskPool pool({.max_batch_size = 8, .max_tasks = 1});
  pool.add(watched(task(0, 1, 9), large));
  pool.add(task(1, 1, 8));
  pool.add(watched(task(2), late));
  CHECK(large.failed(Fault::mistake, "max_batch_size (8)"));
  CHECK(late.failed(Fault::busy));
  CHECK(pool.size() == 1);
}

TEST_CASE("prefetch_batches bounds what is staged") {
  Scheduler device({.max_batch_size = 1}, 2);
  for (int name = 0; name < 5; ++name) device.add(0, task(name));
  CHECK(device.lanes[0].totals().waiting == 2);
  CHECK(device.pools[0].size() == 3);
  device.run(4);
  CHECK(device.lanes[0].totals().batches == 4);
}

TEST_CASE("a staged batch can still be joined and overtaken") {
  Scheduler device({.max_batch_size = 8});
  device.add(0, task(0, backward_priority));
  device.add(0, task(1, backward_priority));
  device.add(0, task(2));
  CHECK(device.take() == Names{2});
  CHECK(device.take() == Names{0, 1});
}

TEST_CASE("the device waits for a refill rather than run something less urgent") {
  Scheduler device;
  device.add(0, task(0));
  device.add(0, task(1));
  device.add(1, task(2, backward_priority));
  CHECK(device.take() == Names{0});
  CHECK_FALSE(device.staging.take(device.now).batch);
  CHECK(device.wakes == 1);
  CHECK(device.take() == Names{1});
  CHECK(device.wakes == 2);
}

TEST_CASE("a task that is cancelled while it waits or is staged leaves its pool") {
  std::stop_source cancel;
  Scheduler device;
  for (int name = 0; name < 3; ++name) {
    Task next = task(name);
    if (name < 2) next.cancelled = cancel.get_token();
    device.add(0, std::move(next));
  }
  cancel.request_stop();
  device.restage(0);
  CHECK(device.run(3) == Names{2});
}

TEST_CASE("tasks that are dropped with their pool answer their callers") {
  Awaited staged;
  Awaited waiting;
  {
    Scheduler device;
    device.add(0, watched(task(0), staged));
    device.add(0, watched(task(1), waiting));
    CHECK(staged.is_pending());
  }
  CHECK(staged.failed(Fault::gone));
  CHECK(waiting.failed(Fault::gone));
}

/// Tasks 0, 1 and 2, of 1, 2 and 3 tokens, on a device that returns its input.
struct ThreeTasks {
  ThreeTasks() {
    for (int name = 0; name < 3; ++name) {
      batch.push_back(watched(task(name, 1, name + 1), outcomes.at(name)));
    }
  }

  void run() {
    const auto prepare = [&](const Task& task) -> std::optional<Tensor> {
      prepared.push_back(task.cache);
      if (task.cache == finds_no_room) fail(Fault::busy, "no room");
      return task.cache == is_cached ? std::optional(column({9})) : std::nullopt;
    };
    run_batch(std::move(batch), prepare, [&](std::span<const Task> tasks) {
      ++passes;
      std::vector<Tensor> inputs;
      for (const Task& task : tasks) {
        if (task.cache == throws) throw std::runtime_error("bad kernel");
        inputs.push_back(task.input);
      }
      return Tensor::concatenate(inputs);
    });
  }

  std::array<Awaited, 3> outcomes;
  Batch batch;
  std::optional<CacheId> finds_no_room;
  std::optional<CacheId> throws;
  std::optional<CacheId> is_cached;
  Names prepared;
  int passes = 0;
};

TEST_CASE_FIXTURE(ThreeTasks, "a batch is one pass, and each task gets its own part") {
  run();
  CHECK(passes == 1);
  CHECK(outcomes[0].values() == Values{0});
  CHECK(outcomes[1].values() == Values{1, 1});
  CHECK(outcomes[2].values() == Values{2, 2, 2});
}

TEST_CASE_FIXTURE(ThreeTasks, "a task whose output is at hand takes no part in the pass") {
  is_cached = throws = 1;
  run();
  CHECK(passes == 1);
  CHECK(outcomes[1].values() == Values{9});
  CHECK(outcomes[2].values() == Values{2, 2, 2});
}

TEST_CASE_FIXTURE(ThreeTasks, "a task that throws fails alone, and none is prepared twice") {
  SUBCASE("in the pass") { throws = 1; }
  SUBCASE("while it is prepared") { finds_no_room = 1; }
  run();
  CHECK(outcomes[0].values() == Values{0});
  CHECK((throws ? outcomes[1].failed(Fault::internal, "bad kernel")
                : outcomes[1].failed(Fault::busy, "no room")));
  CHECK(outcomes[2].values() == Values{2, 2, 2});
  CHECK(prepared == Names{0, 1, 2});
}

TEST_CASE_FIXTURE(ThreeTasks, "a task that is cancelled after its batch was taken is not run") {
  std::stop_source cancel;
  batch[1].cancelled = cancel.get_token();
  cancel.request_stop();
  run();
  CHECK(prepared == Names{0, 2});
  CHECK(outcomes[1].failed(Fault::gone));
  CHECK(outcomes[2].values() == Values{2, 2, 2});
}

}  // namespace
}  // namespace floret::test
