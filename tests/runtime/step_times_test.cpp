#include "runtime/remote/step_times.hpp"

#include <doctest/doctest.h>

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Times = std::vector<Duration>;

TEST_CASE("prompts count towards the step times only until decoding begins") {
  RecentSteps steps;
  steps.note(Times{100ms, 200ms}, 310ms, false);
  CHECK(steps.mean().nodes == Times{100ms, 200ms});
  steps.note(Times{2ms, 4ms}, 7ms, true);
  steps.note(Times{100ms, 200ms}, 310ms, false);
  steps.note(Times{4ms, 6ms}, 13ms, true);
  CHECK(steps.mean().nodes == Times{3ms, 5ms});
  CHECK(steps.mean().network == 2ms);
}

TEST_CASE("old steps fade from the mean") {
  RecentSteps steps;
  for (int i = 0; i < 1000; ++i) steps.note(Times{50ms}, 50ms, true);
  for (int i = 0; i < 100; ++i) steps.note(Times{10ms}, 10ms, true);
  CHECK(steps.mean().nodes.at(0) < 11ms);
}

TEST_CASE("a node cannot claim more time than the round took") {
  RecentSteps steps;
  steps.note(Times{2ms, 1h}, 7ms, true);
  CHECK(steps.mean().nodes == Times{2ms, 5ms});
  CHECK(steps.mean().network == 0ms);
}

}  // namespace
}  // namespace floret::test
