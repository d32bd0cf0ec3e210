#include "runtime/cache/prefix_cache.hpp"

#include <array>
#include <numeric>
#include <random>

#include "runtime/cache/ragged_input.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/outcomes.hpp"

namespace floret::test {
namespace {

constexpr BlockRange blocks{3, 5};
constexpr std::size_t page_bytes = page_tokens * sizeof(float);
/// A page in each block, and outputs that are as large as one.
constexpr std::size_t entry_pages = 3;

Values text(int tokens, float first = 1) {
  Values values(tokens);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Values running_sums(Values values) {
  std::partial_sum(values.begin(), values.end(), values.begin());
  return values;
}

/// A device whose pages hold their inputs. A token's output is the sum of its row so far, read
/// from the pages, so a wrong page or a wrong output shows.
struct SummingDevice {
  explicit SummingDevice(std::size_t capacity = 100, std::size_t unfinished = 1U << 20U)
      : most_unfinished(unfinished), ledger(capacity) {}

  CacheId open(int rows = 1, int tokens = 1) {
    REQUIRE(ledger.try_open(++last_id, {blocks, rows, tokens}));
    return last_id;
  }

  void close(CacheId id) {
    cache.close(id);
    release(ledger.close(id));
  }

  Values step(CacheId id, std::vector<StepRow> rows, const Values& input,
              std::vector<int> reorder = {}) {
    Values outputs;
    for (RaggedInput rest{std::move(rows), column(input)}; !rest.empty();) {
      const Tensor output = run({.blocks = blocks,
                                 .input = rest.hidden,
                                 .cache = id,
                                 .rows = rest.rows,
                                 .reorder = std::exchange(reorder, {}),
                                 .prefix_root = root});
      std::ranges::copy(output.floats(), std::back_inserter(outputs));
      rest.take(static_cast<int>(output.size(0)));
      REQUIRE(cache.bytes_in_use() <= ledger.capacity() * page_bytes);
    }
    return outputs;
  }

  /// In a session of its own. Returns how many tokens were reused.
  std::uint64_t prompt(const Values& input) {
    const std::uint64_t before = reused_tokens;
    const CacheId id = open();
    CHECK(step(id, {{0, 0, static_cast<int>(input.size())}}, input) == running_sums(input));
    close(id);
    return reused_tokens - before;
  }

  Tensor run(Task task) {
    const int tokens = cache.tokens_to_compute(task, std::min(slice, task.tokens()));
    if (tokens == 0) {
      const Tensor kept = cache.reuse(task);
      reused_tokens += kept.size(0);
      return kept;
    }
    const RaggedInput front = RaggedInput{task.rows, task.input}.take(tokens);
    task.rows = front.rows;
    task.input = front.hidden;
    cache.prepare(task);
    const auto changes = ledger.prepare(task.cache, task.reorder, task.rows);
    release(changes.released);
    for (const auto& [from, to] : changes.copies) pages[to] = pages.at(from);
    const Tensor output = compute(task);
    cache.record(task, output);
    return output;
  }

  Tensor compute(const Task& task) {
    Values sums;
    for (const StepRow& row : task.rows) {
      const auto tables = ledger.view(task.cache, row, blocks).tables;
      float sum = 0;
      for (int position = 0; position < row.position + row.count; ++position) {
        for (const PageTable& table : tables) {
          const PageId page = table.at(position / page_tokens);
          if (page >= ledger.capacity()) FAIL("a page lies outside the cache");
          float& held = pages[page].at(position % page_tokens);
          if (position >= row.position) held = task.input.floats()[sums.size()];
          sum += held / 2;
        }
        if (position >= row.position) sums.push_back(sum);
      }
    }
    return column(sums);
  }

  void release(std::span<const PageId> released) {
    for (const PageId page : released) REQUIRE(pages.erase(page) == 1);
  }

  Key root{};
  int slice = 50;
  CacheId last_id = 0;
  std::uint64_t reused_tokens = 0;
  std::map<PageId, std::array<float, page_tokens>> pages;
  std::size_t most_unfinished;
  CacheLedger ledger;
  PrefixCache cache{ledger, page_bytes, std::bind_front(&SummingDevice::release, this),
                    most_unfinished};
};

TEST_CASE_FIXTURE(SummingDevice, "a prompt reuses the full pages before its first difference") {
  Values input = text(100);
  CHECK(prompt(input) == 0);
  CHECK(prompt(input) == 96);
  CHECK(prompt(text(64)) == 64);
  input[63] = 0;
  CHECK(prompt(input) == 32);
  input[0] = 0;
  CHECK(prompt(input) == 0);
}

TEST_CASE("a page whose early outputs found no room is computed again, not kept in part") {
  SummingDevice device(100, 8 * sizeof(float));
  // The first slice ends 18 tokens into the second page.
  CHECK(device.prompt(text(100)) == 0);
  CHECK(device.prompt(text(100)) == 64);
}

TEST_CASE_FIXTURE(SummingDevice, "sessions with different roots share nothing") {
  prompt(text(64));
  root = Key{1};
  CHECK(prompt(text(64)) == 0);
  CHECK(prompt(text(64)) == 64);
}

TEST_CASE_FIXTURE(SummingDevice, "pages that were filled by decoding and rewinding are reused") {
  const CacheId chat = open();
  const Values turn = text(70);
  for (int position = 0; position < 70; ++position) {
    step(chat, {{0, position, 4}}, {turn[position], 0, 0, 0});  // With a draft that is wrong.
  }
  CHECK(prompt(text(100)) == 64);
}

TEST_CASE_FIXTURE(SummingDevice, "a rewind into a shared page leaves it as it was") {
  prompt(text(64));
  const CacheId editor = open();
  step(editor, {{0, 0, 64}}, text(64));
  CHECK(step(editor, {{0, 2, 1}}, {100}) == Values{103});
  CHECK(step(editor, {{0, 0, 65}}, text(65)) == running_sums(text(65)));
  CHECK(reused_tokens == 128);
}

TEST_CASE_FIXTURE(SummingDevice, "a step that starts within a page, or in a later row, hits too") {
  prompt(text(96));
  const CacheId id = open(2);
  step(id, {{1, 0, 10}}, text(10));
  Values input = text(5, 500);
  std::ranges::copy(text(86, 11), std::back_inserter(input));
  CHECK(step(id, {{0, 0, 5}, {1, 10, 86}}, input).back() == 96 * 97 / 2);
  CHECK(reused_tokens == 86);
}

TEST_CASE("the prefix that was used longest ago goes first, and from its end") {
  SummingDevice device(6 * entry_pages);
  device.slice = page_tokens;
  for (const float first : {1000.F, 2000.F, 3000.F, 1000.F}) device.prompt(text(64, first));
  device.prompt(text(32, 4000));
  CHECK(device.prompt(text(64, 1000)) == 64);
  CHECK(device.prompt(text(64, 3000)) == 64);
  CHECK(device.prompt(text(64, 2000)) == 32);
}

TEST_CASE("what is kept never costs a session its room") {
  SummingDevice device(12);
  device.slice = page_tokens;
  device.prompt(text(128));
  CHECK(device.cache.bytes_in_use() == 12 * page_bytes);
  CHECK(device.ledger.free_pages() == 12);
  CHECK(device.prompt(text(6 * page_tokens, 1000)) == 0);
}

TEST_CASE("every output is right through any hits, rewinds, reorders and evictions") {
  for (int seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto draw = [&](int least, int most) {
      return std::uniform_int_distribution(least, most)(random);
    };
    constexpr int longest = 4 * page_tokens;
    SummingDevice device(32 + 4 * seed);
    std::array<CacheId, 2> ids{device.open(2, longest), device.open(2, longest)};
    std::array<std::array<Values, 2>, 2> held;
    for (int action = 0; action < 200; ++action) {
      const int session = draw(0, 1);
      auto& rows = held.at(session);
      if (draw(0, 9) == 0) {
        device.close(ids.at(session));
        ids.at(session) = device.open(2, longest);
        rows = {};
      }
      std::vector<int> reorder;
      if (draw(0, 4) == 0) reorder = {draw(0, 1), draw(0, 1)};
      if (!reorder.empty()) rows = {rows.at(reorder[0]), rows.at(reorder[1])};
      const int index = draw(0, 1);
      Values& row = rows.at(index);
      const int position = std::min(draw(0, longest - 1), static_cast<int>(row.size()));
      // Mostly the same text, so that there is something to share.
      Values input = text(draw(1, longest - position), static_cast<float>(position));
      if (draw(0, 2) == 0) input.back() = 0;
      row.resize(position);
      row.insert(row.end(), input.begin(), input.end());
      const Values sums = running_sums(row);
      device.slice = draw(1, 70);
      REQUIRE(device.step(ids.at(session), {{index, position, static_cast<int>(input.size())}},
                          input, reorder) == Values(sums.begin() + position, sums.end()));
    }
    CHECK(device.reused_tokens > 0);
  }
}

}  // namespace
}  // namespace floret::test
