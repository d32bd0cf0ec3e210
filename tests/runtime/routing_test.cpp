#include <doctest/doctest.h>

#include "runtime/routing/node_table.hpp"
#include "tests/support/records.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

constexpr int depth = 10;

/// As "0[0:4] 1[4:10]": each leg's node and blocks.
std::string describe(const std::optional<Route>& route) {
  if (!route) return "none";
  std::string text = route->is_makeshift ? "makeshift" : "";
  for (const Leg& leg : route->legs) {
    text += fmt::format("{}{}[{}]", text.empty() ? "" : " ", leg.node.record.endpoint.address.port,
                        to_string(leg.blocks));
  }
  return text;
}

struct Routing {
  Peer& add(BlockRange blocks, float speed = 100, Duration round_trip = 1ms) {
    const NodeRecord record = node_record(static_cast<int>(peers.size()), depth, blocks, speed);
    return peers.emplace_back(NodeInfo{.record = record, .cache_free = 1000, .page_bytes = 1},
                              round_trip);
  }

  std::string fastest() const { return describe(fastest_route(peers, request)); }

  std::vector<Peer> peers;
  RouteRequest request{.model = "digest", .blocks = {0, depth}, .pages_per_block = 1};
};

TEST_CASE_FIXTURE(Routing, "a route leaves and enters a node in mid-range for a faster one") {
  add({0, 10});
  add({3, 7}, 1000);
  CHECK(fastest() == "0[0:3] 1[3:7] 0[7:10]");
  request.blocks = {4, 9};
  CHECK(fastest() == "1[4:7] 0[7:9]");
}

TEST_CASE_FIXTURE(Routing, "a route skips a node that would only slow it") {
  add({0, 10});
  SUBCASE("it is slow") { add({3, 7}, 90); }
  SUBCASE("it is far") { add({3, 7}, 1000, 100ms); }
  SUBCASE("it is busy") { add({3, 7}, 200).info.sessions = 8; }
  SUBCASE("it is banned") { add({3, 7}, 1000).banned = true; }
  SUBCASE("it is leaving") { add({3, 7}, 1000).info.record.state = NodeState::leaving; }
  SUBCASE("it has no cache") { add({3, 7}, 1000).info.cache_free = 0; }
  CHECK(fastest() == "0[0:10]");
}

TEST_CASE_FIXTURE(Routing, "the way back from the last node counts too") {
  add({0, 10}, 100, 0ms);
  add({0, 10}, 200, 70ms);
  CHECK(fastest().starts_with("1[0:9] 0"));
}

TEST_CASE_FIXTURE(Routing, "a node is given no more blocks than its cache holds, in all its legs") {
  add({0, 10}, 1000).info.cache_free = 4;
  add({0, 10});
  const Route route = fastest_route(peers, request).value_or(Route{});
  int on_first = 0;
  for (const Leg& leg : route.legs) on_first += leg.node.cache_free == 4 ? leg.blocks.size() : 0;
  CHECK(on_first == 4);
  CHECK_FALSE(route.is_makeshift);
}

TEST_CASE_FIXTURE(Routing, "a banned or full node is used when nobody else has its blocks") {
  add({0, 6});
  Peer& only = add({4, 10}, 1000);
  SUBCASE("banned") { only.banned = true; }
  SUBCASE("full") { only.info.cache_free = 0; }
  CHECK(fastest().starts_with("makeshift 0[0:"));
  CHECK(fastest().ends_with(":10]"));
}

TEST_CASE_FIXTURE(Routing, "recovery prefers a slow node with the same arithmetic") {
  request.arithmetic.assign(depth, add({0, 10}, 10).info.record.arithmetic);
  add({0, 10}, 1000).info.record.arithmetic.kernels = "tuned-neon";
  CHECK(fastest() == "0[0:10]");
  peers.erase(peers.begin());
  CHECK(fastest() == "makeshift 1[0:10]");
}

TEST_CASE_FIXTURE(Routing, "only tuned kernels of one arithmetic give the same bits") {
  const Leg first{add({0, 10}).info, {0, 10}};
  const auto same_bits = [&](std::string Arithmetic::* field, const char* value, bool on_both) {
    Leg a = first;
    Leg b{first.node, {0, 5}};
    b.node.record.arithmetic.*field = value;
    if (on_both) a.node.record.arithmetic.*field = value;
    return gives_same_bits(a, b);
  };
  CHECK(same_bits(&Arithmetic::cache, "f32", true));
  CHECK_FALSE(same_bits(&Arithmetic::cache, "f32", false));
  CHECK_FALSE(same_bits(&Arithmetic::kernels, "libtorch", true));
  CHECK_FALSE(same_bits(&Arithmetic::wire, "float16", true));
}

TEST_CASE_FIXTURE(Routing, "a route keeps to one weight type unless it may mix them") {
  add({0, 5});
  add({5, 10}).info.record.arithmetic.weights = "f32";
  CHECK(fastest() == "none");
  CHECK(to_string(missing_blocks(peers, request, "bf16")) == "5:10");
  request.allow_mixed = true;
  CHECK(fastest() == "0[0:5] 1[5:10]");
  request.allow_mixed = false;
  add({0, 5}, 10).info.record.arithmetic.weights = "f32";
  CHECK(fastest() == "2[0:5] 1[5:10]");
  request.weights = "bf16";
  CHECK(fastest() == "none");
}

TEST_CASE_FIXTURE(Routing, "without a route, the missing blocks are named") {
  CHECK(fastest() == "none");
  add({2, 6});
  add({3, 4});
  add({0, 10}).info.record.model = ModelCard{.digest = "another"};
  CHECK(fastest() == "none");
  CHECK(to_string(missing_blocks(peers, request, std::nullopt)) == "0:2, 6:10");
}

/// Seconds for a token whose block i is computed by chosen[i].
double latency(const std::vector<const Peer*>& chosen) {
  double seconds = to_seconds(chosen.back()->round_trip) / 2;
  for (const Peer* previous = nullptr; const Peer* peer : chosen) {
    if (std::exchange(previous, peer) != peer) seconds += to_seconds(peer->round_trip) / 2 + 0.0003;
    seconds += 1.0 / peer->info.record.blocks_per_second;
  }
  return seconds;
}

/// Tries every way to give each of the first blocks to one of its holders.
double least_latency(const std::vector<Peer>& peers, int blocks) {
  std::vector<std::vector<const Peer*>> ways(1);
  for (int block = 0; block < blocks; ++block) {
    for (const auto& way : std::exchange(ways, {})) {
      for (const Peer& peer : peers) {
        if (peer.info.record.blocks.contains(block)) ways.emplace_back(way).push_back(&peer);
      }
    }
  }
  double least = std::numeric_limits<double>::infinity();
  for (const auto& way : ways) least = std::min(least, latency(way));
  return least;
}

TEST_CASE_FIXTURE(Routing, "the fastest route is as fast as the best of all possible ones") {
  request.blocks = {0, 7};
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto draw = [&](int from, int to) {
      return std::uniform_int_distribution(from, to)(random);
    };
    peers.clear();
    while (peers.size() < 5) {
      const int begin = std::max(0, draw(-2, 6));
      add({begin, draw(begin + 1, depth)}, static_cast<float>(draw(50, 500)), draw(0, 20) * 1ms);
    }
    std::vector<const Peer*> chosen;
    for (const Leg& leg : fastest_route(peers, request).value_or(Route{}).legs) {
      const Peer& peer = peers.at(leg.node.record.endpoint.address.port);
      CHECK(peer.info.record.blocks.contains(leg.blocks));
      chosen.insert(chosen.end(), leg.blocks.size(), &peer);
    }
    const double least = least_latency(peers, 7);
    REQUIRE(chosen.size() == (std::isinf(least) ? 0 : 7));
    if (!chosen.empty()) CHECK(latency(chosen) == doctest::Approx(least).epsilon(1e-9));
  }
}

TEST_CASE_FIXTURE(Routing, "training routes spread by throughput, and avoid the banned") {
  add({0, 10}, 100);
  add({0, 10}, 300);
  add({0, 10}, 1000).banned = true;
  std::map<std::string, int> draws;
  for (int seed = 0; seed < 2000; ++seed) {
    std::mt19937_64 random(seed);
    ++draws[describe(spread_route(peers, request, random))];
  }
  CHECK(draws.size() == 2);
  CHECK(std::abs(draws["1[0:10]"] - 1500) < 80);  // Four standard deviations.
}

/// A table with one node, which has answered.
struct KnownNode {
  KnownNode() {
    record.sequence = 5;
    REQUIRE(table.note_record(record, now));
    answer();
  }

  void answer() { table.note_answer(record.endpoint, {0, NodeInfo{.record = record}}, now); }

  /// Bans it, and waits until that lifts.
  Duration serve_ban() {
    const Time start = now;
    table.ban(record.endpoint.id, now);
    while (table.peers(now).at(0).banned) now += 1s;
    return now - start;
  }

  Time now{1h};
  NodeRecord record = node_record(1, depth, {0, depth});
  NodeTable table;
};

TEST_CASE_FIXTURE(KnownNode, "bans lift, double up to a limit, and are forgiven in time") {
  for (const auto ban : {5s, 10s, 20s, 40s, 80s, 160s, 300s, 300s}) CHECK(serve_ban() == ban);
  now += 6min;
  CHECK(serve_ban() == 5s);
}

TEST_CASE("a node that came back at another address is asked there, whatever the old one says") {
  const Time now;
  NodeTable table;
  const NodeRecord before = node_record(1, depth, {0, depth});
  NodeRecord after = before;
  ++after.sequence;
  ++after.endpoint.address.port;
  CHECK(table.note_record(before, now));
  CHECK(table.note_record(after, now));
  table.note_answer(before.endpoint, {0, Failure{Fault::gone, "refused"}}, now);
  CHECK(table.is_asking());
  table.note_answer(after.endpoint, {0, NodeInfo{after}}, now);
  CHECK(table.peers(now).at(0).info.record.endpoint == after.endpoint);
}

TEST_CASE_FIXTURE(KnownNode, "one failure that many sessions see is one ban") {
  for (int session = 0; session < 8; ++session) table.ban(record.endpoint.id, now);
  CHECK(serve_ban() == 5s);
}

TEST_CASE_FIXTURE(KnownNode, "a lost node is unreachable, and banned when it first comes back") {
  table.note_loss(record.endpoint, "it hung up", now);
  CHECK(table.peers(now).empty());
  CHECK(table.unreachable().at(0).cause == "it hung up");
  CHECK(table.start_asking_all(now).size() == 1);
  CHECK_FALSE(table.is_asking());
  answer();
  CHECK(table.peers(now).at(0).banned);
  CHECK(table.unreachable().empty());
}

TEST_CASE_FIXTURE(KnownNode, "only a newer record that changes something is news") {
  ++record.sequence;
  CHECK_FALSE(table.note_record(record, now));
  record.blocks = {0, 4};
  CHECK_FALSE(table.note_record(record, now));
  ++record.sequence;
  CHECK(table.note_record(record, now));
  CHECK(table.peers(now).empty());
  CHECK(table.is_asking());
}

TEST_CASE_FIXTURE(KnownNode, "a node that lost its count and its address is found again") {
  table.note_loss(record.endpoint, "it hung up", now);
  record.sequence = 1;
  record.endpoint.address = Address::loopback(2);
  now += 3min;
  CHECK_FALSE(table.note_record(record, now));
  CHECK(table.start_asking_all(now).empty());
  CHECK(table.note_record(record, now));
}

TEST_CASE_FIXTURE(KnownNode, "the table of nodes is bounded") {
  std::size_t known = 1;
  for (int number = 2; number < 5000; ++number) {
    known += table.note_record(node_record(number, depth, {0, 1}), now);
  }
  CHECK(known == NodeTable::capacity);
}

}  // namespace
}  // namespace floret::test
