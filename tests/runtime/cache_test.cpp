#include <array>
#include <random>

#include "runtime/cache/waiting_room.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/outcomes.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

CacheClaim one_row(int pages) { return {{0, 1}, 1, pages * page_tokens}; }

CacheLedger::Changes step(CacheLedger& ledger, CacheId id, const std::vector<StepRow>& rows,
                          const std::vector<int>& reorder = {}) {
  return ledger.prepare(id, reorder, rows);
}

PageTable pages_of(const CacheLedger& ledger, int row) {
  return ledger.view(1, {row, 0, 1}, {0, 1}).tables.front();
}

TEST_CASE("a session is promised pages for each block and row, and takes them as it grows") {
  CacheLedger ledger(20);
  REQUIRE(ledger.try_open(1, {{4, 7}, 2, page_tokens + 1}));
  CHECK(ledger.free_pages() == 20 - 3 * 2 * 2);
  CHECK(ledger.pages_in_use() == 0);
  step(ledger, 1, {{0, 0, page_tokens}});
  CHECK(ledger.pages_in_use() == 3);
  step(ledger, 1, {{0, page_tokens, 1}});
  CHECK(ledger.pages_in_use() == 6);
  CHECK(ledger.close(1).size() == 6);
  CHECK(ledger.free_pages() == 20);
  check_fails(Fault::gone, "gone", [&] { step(ledger, 1, {{0, 0, 1}}); });
}

TEST_CASE("a session grows past its promise, but never into another's") {
  CacheLedger ledger(4);
  REQUIRE(ledger.try_open(1, one_row(1)));
  REQUIRE(ledger.try_open(2, one_row(2)));
  step(ledger, 1, {{0, 0, 2 * page_tokens}});
  CHECK_FALSE(ledger.try_open(3, one_row(1)));
  check_fails(Fault::busy, "kv_cache_size", [&] { step(ledger, 1, {{0, 2 * page_tokens, 1}}); });
  step(ledger, 2, {{0, 0, 2 * page_tokens}});
  CHECK(ledger.pages_in_use() == 4);
}

TEST_CASE("a rewind gives back pages, and what was charged beyond the promise") {
  CacheLedger ledger(8);
  REQUIRE(ledger.try_open(1, one_row(2)));
  step(ledger, 1, {{0, 0, 5 * page_tokens}});
  CHECK(step(ledger, 1, {{0, 3, 1}}).released.size() == 4);
  CHECK(ledger.free_pages() == 6);
}

TEST_CASE("reordered rows share full pages, and copy only the one that they write to") {
  CacheLedger ledger(8);
  REQUIRE(ledger.try_open(1, {{0, 1}, 2, 1}));
  step(ledger, 1, {{0, 0, 40}});
  const std::vector<StepRow> both{{0, 40, 1}, {1, 40, 1}};
  CHECK(step(ledger, 1, both, {0, 0}).copies.size() == 1);
  CHECK(pages_of(ledger, 0)[0] == pages_of(ledger, 1)[0]);
  CHECK(pages_of(ledger, 0)[1] != pages_of(ledger, 1)[1]);
  CHECK(step(ledger, 1, both).copies.empty());
  CHECK(ledger.pages_in_use() == 3);
}

/// A ledger with pages that hold a number for each position, beside plain lists of those numbers.
class ModelledCache {
public:
  static constexpr std::size_t capacity = 60;
  static constexpr BlockRange blocks{3, 5};
  static constexpr int rows = 3;

  explicit ModelledCache(int seed) : random_(seed) {}

  void act() {
    const CacheId id = draw(0, 3);
    if (!expected_.contains(id)) {
      if (ledger_.try_open(id, {blocks, rows, draw(1, 70)})) expected_[id] = {};
    } else if (draw(0, 20) == 0) {
      close(id);
    } else {
      take_step(id);
    }
  }

  void close(CacheId id) {
    for (const PageId page : ledger_.close(id)) REQUIRE(pages_.erase(page) == 1);
    expected_.erase(id);
  }

  bool agrees() {
    bool same =
        pages_.size() == ledger_.pages_in_use() && pages_.size() + ledger_.free_pages() <= capacity;
    for (const auto& [id, session] : expected_) {
      for (int row = 0; row < rows; ++row) {
        const std::vector<int>& numbers = session.at(row);
        visit(id, {row, 0, static_cast<int>(numbers.size())},
              [&](int position, int& held) { same &= held == numbers[position]; });
      }
    }
    return same;
  }

  std::size_t free_pages() const { return ledger_.free_pages(); }

private:
  using Session = std::array<std::vector<int>, rows>;

  int draw(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  void take_step(CacheId id) {
    Session next = expected_[id];
    std::vector<int> reorder;
    if (draw(0, 2) == 0) reorder = {draw(0, 2), draw(0, 2), draw(0, 2)};
    std::ranges::transform(reorder, next.begin(), [&](int row) { return expected_[id].at(row); });
    std::vector<StepRow> step;
    for (int row = draw(0, 2); row < rows; row += draw(1, 2)) {
      std::vector<int>& numbers = next.at(row);
      if (draw(0, 3) == 0) numbers.resize(draw(0, static_cast<int>(numbers.size())));
      step.push_back({row, static_cast<int>(numbers.size()), draw(1, 40)});
      std::generate_n(std::back_inserter(numbers), step.back().count, [&] { return ++written_; });
    }
    try {
      apply(ledger_.prepare(id, reorder, step));
    } catch (const Error& error) {
      REQUIRE(error.fault() == Fault::busy);
      return;
    }
    for (const StepRow& row : step) {
      visit(id, row, [&](int position, int& held) { held = next.at(row.row)[position]; });
    }
    expected_[id] = next;
  }

  void apply(const CacheLedger::Changes& changes) {
    for (const PageId page : changes.released) REQUIRE(pages_.erase(page) == 1);
    for (const auto& [from, to] : changes.copies) pages_[to] = pages_.at(from);
  }

  template <class Visit>
  void visit(CacheId id, StepRow row, Visit action) {
    for (const PageTable& table : ledger_.view(id, row, blocks).tables) {
      for (int position = row.position; position < row.position + row.count; ++position) {
        action(position, pages_[table.at(position / page_tokens)].at(position % page_tokens));
      }
    }
  }

  std::mt19937 random_;
  CacheLedger ledger_{capacity};
  std::map<PageId, std::array<int, page_tokens>> pages_;
  std::map<CacheId, Session> expected_;
  int written_ = 0;
};

TEST_CASE("every row reads back what it wrote, through any rewinds, reorders and refusals") {
  for (int seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    ModelledCache cache(seed);
    for (int action = 0; action < 200; ++action) {
      cache.act();
      REQUIRE(cache.agrees());
    }
    for (CacheId id = 0; id < 4; ++id) cache.close(id);
    CHECK(cache.agrees());
    CHECK(cache.free_pages() == ModelledCache::capacity);
  }
}

/// Session 0 holds three of four pages.
struct NearlyFullCache {
  NearlyFullCache() { enter(0, 3); }

  void enter(CacheId id, int pages, Duration wait = 5s) {
    room.enter({{{id, one_row(pages)}}, Time{wait}, outcomes[id].completion()}, Time{});
  }

  std::map<CacheId, Awaited> outcomes;
  CacheLedger ledger{4};
  WaitingRoom room{ledger, 1024,
                   [](CacheId) { FAIL("one peer's sessions never evict each other"); }};
};

TEST_CASE_FIXTURE(NearlyFullCache, "sessions wait for room, and the oldest gets it") {
  enter(1, 3);
  enter(2, 3);
  ledger.close(0);
  room.review(Time{1s});
  CHECK(outcomes[1].succeeded());
  CHECK(outcomes[2].is_pending());
}

TEST_CASE_FIXTURE(NearlyFullCache, "a session that fits passes one that waits") {
  enter(1, 3);
  enter(2, 1);
  CHECK(outcomes[1].is_pending());
  CHECK(outcomes[2].succeeded());
}

TEST_CASE_FIXTURE(NearlyFullCache, "a session that still does not fit at its deadline is busy") {
  enter(1, 2);
  room.review(Time{5s - 1ns});
  CHECK(outcomes[1].is_pending());
  room.review(Time{5s});
  CHECK(outcomes[1].failed(Fault::busy, "needs 2.0 KiB of KV cache, and 1.0 KiB"));
  CHECK(room.empty());
}

TEST_CASE_FIXTURE(NearlyFullCache, "a session that cannot wait is busy at once") {
  SUBCASE("it has no time") { enter(1, 2, 0s); }
  SUBCASE("it could never fit") { enter(1, 5); }
  SUBCASE("too many are waiting") {
    for (CacheId id = 0; id < WaitingRoom::capacity; ++id) enter(id + 2, 2);
    enter(1, 2);
  }
  CHECK(outcomes[1].failed(Fault::busy, "kv_cache_size"));
}

TEST_CASE_FIXTURE(NearlyFullCache, "claims that come together hold nothing until all fit") {
  room.enter({{{1, one_row(1)}, {2, one_row(2)}}, Time{5s}, outcomes[1].completion()}, Time{});
  CHECK(ledger.free_pages() == 1);
  ledger.close(0);
  room.review(Time{1s});
  CHECK(outcomes[1].succeeded());
  CHECK(ledger.free_pages() == 1);
}

TEST_CASE_FIXTURE(NearlyFullCache, "a session that stops waiting is never given room") {
  enter(1, 2);
  room.leave(1);
  ledger.close(0);
  room.review(Time{1s});
  CHECK(ledger.free_pages() == 4);
}

}  // namespace
}  // namespace floret::test
