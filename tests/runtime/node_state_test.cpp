#include "runtime/node/restart_budget.hpp"
#include "runtime/node/saved_state.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view version_1 = R"({
  "blocks": "2:6",
  "model": "digest",
  "peers": [
    "a.test:7470"
  ],
  "starts": 1,
  "version": 1
}
)";

TEST_CASE_FIXTURE(TemporaryFolder, "a node's state is written as version 1") {
  SavedState state(path());
  state.remember_peers({{"a.test", 7470}});
  state.remember_blocks("digest", {2, 6});
  CHECK(read_file(path() / "state.json") == version_1);
}

TEST_CASE_FIXTURE(TemporaryFolder, "a state of version 1 gives back its peers and blocks") {
  write_file(path() / "state.json", version_1);
  const SavedState state(path());
  CHECK(state.peers() == std::vector<Address>{{"a.test", 7470}});
  CHECK(state.last_blocks("digest") == BlockRange{2, 6});
  CHECK(state.last_blocks("another").empty());
}

TEST_CASE_FIXTURE(TemporaryFolder, "a restarted node is the same node, with newer records") {
  auto before = std::make_unique<SavedState>(path());
  const PeerId id = before->identity().id();
  const std::uint64_t sequence = before->first_sequence();
  before->remember_blocks("digest", {});
  check_fails(Fault::busy, "another node", [&] { return SavedState(path()); });
  before.reset();
  const SavedState after(path());
  CHECK(after.identity().id() == id);
  CHECK(after.first_sequence() > sequence + 1'000'000'000);
}

TEST_CASE("a node without a folder is a new node each time") {
  CHECK(SavedState(std::nullopt).identity().id() != SavedState(std::nullopt).identity().id());
}

TEST_CASE_FIXTURE(TemporaryFolder, "a damaged state is refused, and left as it is") {
  for (const std::string_view text : {version_1.substr(0, 40), {"[]"}, {R"({"version": 0})"}}) {
    write_file(path() / "state.json", text);
    check_fails(Fault::mistake, "state.json; mend or delete", [&] { return SavedState(path()); });
    CHECK(read_file(path() / "state.json") == text);
  }
}

TEST_CASE("a part may crash five times a minute") {
  RestartBudget budget;
  for (int crash = 0; crash < 5; ++crash) CHECK(budget.spend(Time{crash * 1s}));
  CHECK_FALSE(budget.spend(Time{59s}));
  CHECK(budget.spend(Time{60s}));
  CHECK_FALSE(budget.spend(Time{60s}));
}

}  // namespace
}  // namespace floret::test
