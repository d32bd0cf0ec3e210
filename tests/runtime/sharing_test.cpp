// One peer may use a whole node, but cannot keep another out.
#include "runtime/cache/waiting_room.hpp"
#include "runtime/remote/node_session.hpp"
#include "runtime/routing/node_table.hpp"
#include "runtime/scheduling/staging.hpp"
#include "runtime/transport/admission.hpp"
#include "runtime/transport/backlog.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/outcomes.hpp"
#include "tests/support/records.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

constexpr PeerId greedy{1};
constexpr PeerId modest{2};
constexpr PeerId third{3};

TEST_CASE("a peer may hold as much of the request memory as it leaves free") {
  const RequestMemory memory(1000);
  Lease half = memory.claim(greedy, 500);
  check_fails(Fault::busy, "this peer's 500", [&] { memory.claim(greedy, 1); });
  const Lease quarter = memory.claim(modest, 250);
  check_fails(Fault::busy, "request_memory", [&] { memory.claim(third, 126); });
  CHECK(memory.claim(third, 125));
  half.reset();
  CHECK(memory.held() == 250);
  CHECK(memory.claim(greedy, 375));
  check_fails(Fault::mistake, "half", [&] { memory.claim(greedy, 501); });
}

TEST_CASE("replies that wait count against a peer's next requests") {
  const RequestMemory memory(1000);
  const Lease replies = memory.note(greedy, 700);
  check_fails(Fault::busy, "request_memory", [&] { memory.claim(greedy, 1); });
  CHECK(memory.claim(modest, 150));
}

TEST_CASE("a peer whose share is used up is still heard, a few small requests at a time") {
  const RequestMemory memory(1U << 20U);
  int rung = 0;
  const Admission admission(1, memory, [&] { ++rung; });
  const Lease share = memory.claim(greedy, memory.size() / 2);
  check_fails(Fault::busy, "request_memory", [&] { admission.admit(greedy, 100'000); });
  std::vector<Lease> permits(Admission::free_requests);
  for (Lease& permit : permits) permit = admission.admit(greedy, 100);
  check_fails(Fault::busy, "request_memory", [&] { admission.admit(greedy, 100); });
  CHECK((admission.idle_handlers() == 0 && rung == 0));
  permits.clear();
  CHECK((admission.idle_handlers() == 1 && rung == 1));
}

TEST_CASE("many small backlogs of one peer go before another's large one") {
  std::vector<int> closed;
  std::vector<Backlog> backlogs{{modest, 50, [&] { closed.push_back(0); }}};
  for (int i = 1; i <= 5; ++i)
    backlogs.push_back({greedy, 20UL + i, [&, i] { closed.push_back(i); }});
  trim(backlogs, 165);
  CHECK(closed.empty());
  trim(backlogs, 120);
  CHECK(closed == std::vector{5, 4});
}

/// Of twelve pages.
struct SharedCache {
  CacheId enter(const PeerId& owner, int pages) {
    const CacheId id = outcomes.size();
    const CacheClaim claim{{0, 1}, 1, pages * page_tokens};
    room.enter({{{id, claim}}, Time{1min}, outcomes[id].completion(), owner}, Time{});
    return id;
  }

  std::map<CacheId, Awaited> outcomes;
  std::vector<CacheId> evicted;
  CacheLedger ledger{12};
  WaitingRoom room{ledger, 1024, [this](CacheId id) { ledger.close(evicted.emplace_back(id)); }};
  Time impatient{WaitingRoom::patience};
};

TEST_CASE_FIXTURE(SharedCache,
                  "a full cache's newest sessions give way to a peer that has waited") {
  for (int i = 0; i < 4; ++i) enter(greedy, 3);
  const CacheId more = enter(greedy, 3);
  const CacheId newcomer = enter(modest, 4);
  room.review(impatient - 1ns);
  CHECK(evicted.empty());
  room.review(impatient);
  CHECK(evicted == std::vector<CacheId>{3, 2});
  CHECK(outcomes[newcomer].succeeded());
  room.review(impatient + 1s);
  CHECK(outcomes[more].is_pending());
  check_fails(Fault::gone, "gave way", [&] { ledger.prepare(3, {}, {}); });
}

TEST_CASE_FIXTURE(SharedCache, "one session that fills the cache gives way too, and stays out") {
  enter(greedy, 12);
  enter(modest, 1);
  room.review(impatient);
  const CacheId again = enter(greedy, 12);
  room.review(impatient + 10s);
  CHECK(evicted == std::vector<CacheId>{0});
  CHECK(outcomes[again].is_pending());
}

TEST_CASE_FIXTURE(SharedCache, "nobody gives way to more than an even share, or within its own") {
  enter(greedy, 8);
  enter(third, 4);
  const CacheId large = enter(modest, 5);
  room.review(impatient);
  CHECK((evicted.empty() && outcomes[large].is_pending()));
  enter(modest, 4);
  room.review(impatient);
  CHECK(evicted == std::vector<CacheId>{0});
}

TEST_CASE_FIXTURE(SharedCache, "what a session has grown to counts, and what has left does not") {
  const CacheId gone = enter(third, 1);
  room.leave(gone);
  ledger.close(gone);
  const CacheId grown = enter(greedy, 1);
  ledger.prepare(grown, {}, std::vector<StepRow>{{0, 0, 7 * page_tokens}});
  const CacheId half = enter(modest, 6);
  room.review(impatient);
  CHECK((evicted == std::vector{grown} && outcomes[half].succeeded()));
}

TEST_CASE_FIXTURE(SharedCache,
                  "a session grows at another's cost as far as its share, no further") {
  const CacheId small = enter(modest, 2);
  for (int i = 0; i < 5; ++i) enter(greedy, 2);
  const auto grow_to = [&](int pages) {
    Batch steps;
    steps.push_back(
        {.blocks = {0, 1}, .cache = small, .rows = {{0, 0, pages * page_tokens}}, .owner = modest});
    room.let_grow(steps);
    ledger.prepare(small, {}, steps.front().rows);
  };
  grow_to(2);
  CHECK(evicted.empty());
  grow_to(6);
  CHECK(evicted == std::vector<CacheId>{5, 4});
  check_fails(Fault::busy, "cannot grow", [&] { grow_to(7); });
}

Task prompt_of(const PeerId& owner, Time arrival) {
  return {.rank = {inference_priority, arrival},
          .blocks = {0, 1},
          .input = Tensor(DType::f32, {Pacer::full_slice, 0}),
          .is_prompt = true,
          .owner = owner};
}

TEST_CASE("peers' prompts take turns, however many each has") {
  Pacer pacer(2048);
  Time now{1h};
  Batch waiting;
  for (int i = 0; i < 50; ++i) waiting.push_back(prompt_of(greedy, now));
  waiting.push_back(prompt_of(modest, now + 1ns));
  waiting.push_back(prompt_of(third, now + 2ns));
  std::vector<int> turns;
  for (int pass = 0; pass < 6; ++pass) {
    const PeerId owner = pacer.start(waiting, now += 1ms).at(0).owner;
    pacer.finish(Pacer::full_slice, now += 1ms);
    waiting.push_back(prompt_of(owner, now));
    turns.push_back(owner[0]);
  }
  CHECK(turns == std::vector{1, 2, 3, 1, 2, 3});
}

TEST_CASE("a step over other blocks waits for one slice of a peer's prompts, not for all") {
  TaskPool pool({});
  Staging staging(1, 1s, Pacer(2048), [] {});
  Staging::Lane lane(staging, [] {});
  const Time start{1h};
  for (int i = 0; i < 50; ++i) pool.add(prompt_of(greedy, start));
  Task elsewhere = prompt_of(modest, start + 1ms);
  elsewhere.blocks = {1, 2};
  pool.add(std::move(elsewhere));
  for (const PeerId& next : {greedy, modest}) {
    lane.restage(pool, start + 2ms);
    const auto batch = staging.take(start + 2ms).batch;
    CHECK((batch && batch->at(0).owner == next));
  }
}

TEST_CASE("one peer's tasks take only a part of a pool") {
  std::array<Awaited, 4> outcomes;
  TaskPool pool({.max_tasks = 4, .max_tasks_of_one = 2});
  for (Awaited& outcome : outcomes) {
    Task task = prompt_of(&outcome == &outcomes.back() ? modest : greedy, Time{});
    task.done = outcome.completion();
    pool.add(std::move(task));
  }
  CHECK(outcomes[2].failed(Fault::busy));
  CHECK(outcomes[3].is_pending());
}

TEST_CASE("a node that floods a client with replies fills only its own part of the inbox") {
  Inbox inbox(400);
  inbox.push({0, StepDone{.session = 1}, {Tensor::zeros({100})}});
  for (std::uint32_t i = 0; i < 1000; ++i) {
    inbox.push({0, StepDone{.session = 2, .sequence = i}, {Tensor::zeros({101})}});
  }
  std::size_t replies = 0;
  std::size_t bytes = 0;
  for (; const auto arrival = inbox.pop(Time{}, false); ++replies) {
    bytes += bytes_in(arrival->message.tensors);
  }
  CHECK(replies == 1 + 32);
  CHECK(bytes == 400);
}

TEST_CASE("records of nodes that do not answer give way in a full table") {
  NodeTable table;
  NodeRecord record = node_record(1, 8, {0, 8});
  for (std::size_t i = 0; i < NodeTable::capacity; ++i) {
    record.endpoint.id = random_key();
    table.note_record(record, Time{});
  }
  const NodeRecord real = node_record(2, 8, {0, 8});
  CHECK_FALSE(table.note_record(real, Time{}));
  table.note_answer(record.endpoint, {0, Failure{Fault::gone, "nobody there"}}, Time{});
  CHECK(table.note_record(real, Time{}));
  CHECK(table.unreachable().empty());
}

}  // namespace
}  // namespace floret::test
