#include "runtime/cluster/node_book.hpp"

#include <set>

#include <nlohmann/json.hpp>

#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Names = std::vector<std::string>;

constexpr std::string_view version_1 = R"({"version": 1, "nodes": [{"port": 7473, "metrics_port": 0,
  "order": {"kind": "blocks", "service": "m", "blocks": {"begin": 0, "end": 2}, "memory": 9,
            "config": "{\"model\":\"m\"}", "serial": 4, "peers": ["b:7470"]}}]})";

struct Agent : TemporaryFolder {
  NodeBook open() {
    const auto try_port = [this](const Address& address) {
      return taken.contains(address.port) ? std::nullopt : std::optional(address.port);
    };
    return {{path(), "a", "key", try_port}, now};
  }

  std::set<int> taken;
  Time now;
};

NodeOrder order(std::uint32_t serial) { return {.config = "{}", .serial = serial}; }

std::string listen_in(const std::string& config) { return nlohmann::json::parse(config)["listen"]; }

TEST_CASE_FIXTURE(Agent, "an agent's nodes of version 1 are due at once, at their old ports") {
  write_file(path() / "nodes.json", version_1);
  NodeBook book = open();
  CHECK(book.due(now) == Names{"blocks-4"});
  CHECK(nlohmann::json::parse(book.config_of("blocks-4")) ==
        nlohmann::json{{"model", "m"},
                       {"listen", "a:7473"},
                       {"join", Names{"a:7473", "b:7470"}},
                       {"swarm_key", "key"},
                       {"state_dir", path() / "blocks-4"}});
  check_fails(Fault::busy, "another agent", [&] { open(); });
}

TEST_CASE_FIXTURE(Agent,
                  "nodes take the next free ports, and only the dismissed do not come back") {
  taken = {7473};
  {
    NodeBook book = open();
    CHECK(listen_in(book.enrol(order(1), now)) == "a:7470");
    CHECK(listen_in(book.enrol(order(2), now)) == "a:7474");
    check_fails(Fault::busy, "peer-2 already", [&] { book.enrol(order(2), now); });
    CHECK(book.due(now).empty());
    CHECK(book.due(now + 1min).size() == 2);  // The operator never spawned them.
    book.dismiss("peer-1", now);
  }
  NodeBook book = open();
  CHECK(book.due(now) == Names{"peer-2"});
  CHECK(listen_in(book.config_of("peer-2")) == "a:7474");
}

TEST_CASE_FIXTURE(Agent, "an agent runs 64 nodes, and says so to one more") {
  NodeBook book = open();
  for (std::uint32_t serial = 1; serial <= 64; ++serial) book.enrol(order(serial), now);
  check_fails(Fault::busy, "an agent runs 64 nodes", [&] { book.enrol(order(65), now); });
  CHECK(book.reports().size() == 64);
}

TEST_CASE_FIXTURE(Agent, "a failing node waits twice as long each time, until it has run well") {
  NodeBook book = open();
  book.enrol(order(1), now);
  const auto fails_and_waits = [&](Duration wait) {
    book.note_exit("peer-1", "no luck", now);
    CHECK(book.due(now + wait - 1ms).empty());
    now += wait;
    CHECK(book.due(now) == Names{"peer-1"});
    CHECK(book.note_start("peer-1", now));
    CHECK_FALSE(book.note_start("peer-1", now));
  };
  for (const int seconds : {1, 2, 4, 8, 16, 32, 60, 60}) fails_and_waits(seconds * 1s);
  CHECK(book.reports().at(0).condition == Condition::failed);
  book.note_progress("peer-1", {.ready = true});
  CHECK(book.reports().at(0).condition == Condition::ready);
  CHECK(book.reports().at(0).progress.last_error == "no luck");
  CHECK(book.reports().at(0).restarts == 8);
  now += 1min;
  fails_and_waits(1s);
}

}  // namespace
}  // namespace floret::test
