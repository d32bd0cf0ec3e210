#include "runtime/remote/replay_log.hpp"

#include <doctest/doctest.h>

#include "tests/support/outcomes.hpp"

namespace floret::test {
namespace {

/// As "0@4: 1 2 | 1@0: 3": each row, its position and its values.
std::string describe(const RaggedInput& input) {
  std::string text;
  std::int64_t offset = 0;
  for (const auto& [row, position, count] : input.rows) {
    text += fmt::format("{}{}@{}:", text.empty() ? "" : " | ", row, position);
    for (const float value : values_of(input.hidden.slice(offset, offset + count))) {
      text += fmt::format(" {}", value);
    }
    offset += count;
  }
  CHECK(offset == input.hidden.size(0));
  return text;
}

TEST_CASE("ragged input is taken in chunks that may cut through a row") {
  RaggedInput input{{{0, 4, 3}, {2, 0, 2}}, column({1, 2, 3, 4, 5})};
  CHECK(describe(input.take(2)) == "0@4: 1 2");
  CHECK(describe(input.take(2)) == "0@6: 3 | 2@0: 4");
  CHECK(describe(input.take(2)) == "2@1: 5");
  CHECK(input.empty());
}

TEST_CASE("a replay log gives each row that has tokens, from its start") {
  ReplayLog log(3);
  CHECK(log.history().empty());
  log.record({{{2, 0, 1}, {0, 0, 2}}, column({1, 2, 3})});
  log.record({{{0, 2, 1}, {2, 1, 1}}, column({4, 5})});
  CHECK(describe(log.history()) == "0@0: 2 3 4 | 2@0: 1 5");
}

TEST_CASE("a replay log forgets what was rewound") {
  ReplayLog log(1);
  log.record({{{0, 0, 3}}, column({1, 2, 3})});
  log.record({{{0, 3, 1}}, column({4})});
  log.record({{{0, 2, 1}}, column({5})});
  CHECK(describe(log.history()) == "0@0: 1 2 5");
  log.record({{{0, 0, 1}}, column({6})});
  CHECK(describe(log.history()) == "0@0: 6");
}

TEST_CASE("rows of a replay log that were copied go their own ways") {
  ReplayLog log(2);
  log.record({{{0, 0, 1}, {1, 0, 2}}, column({1, 2, 3})});
  log.reorder(std::vector{1, 1});
  log.record({{{0, 1, 1}, {1, 2, 1}}, column({4, 5})});
  CHECK(describe(log.history()) == "0@0: 2 4 | 1@0: 2 3 5");
}

}  // namespace
}  // namespace floret::test
