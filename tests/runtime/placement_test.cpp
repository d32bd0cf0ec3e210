#include <doctest/doctest.h>

#include "tests/support/simulated_swarm.hpp"

namespace floret::test {
namespace {

std::vector<NodeRecord> equal_nodes(int depth, std::initializer_list<BlockRange> ranges) {
  std::vector<NodeRecord> swarm;
  for (const BlockRange range : ranges) {
    swarm.push_back(node_record(static_cast<int>(swarm.size()), depth, range));
  }
  return swarm;
}

std::optional<BlockRange> first_one_moves_to(int depth, std::initializer_list<BlockRange> ranges) {
  const auto swarm = equal_nodes(depth, ranges);
  return better_range(swarm, swarm.front());
}

NodeRecord newcomer(int number, int depth, int capacity) {
  NodeRecord record = node_record(number, depth, {}, 0);
  record.state = NodeState::joining;
  record.capacity = capacity;
  return record;
}

TEST_CASE("a newcomer takes the window whose sorted loads come first") {
  std::vector<NodeRecord> swarm;
  for (int block = 0; const float load : {3.F, 1.F, 2.F, 2.F, 1.F, 1.F, 5.F}) {
    swarm.push_back(node_record(block, 7, {block, block + 1}, load));
    ++block;
  }
  CHECK(choose_range(swarm, newcomer(9, 7, 3)) == BlockRange{3, 6});
}

TEST_CASE("nodes that start together take different ranges") {
  const std::vector swarm{newcomer(3, 12, 4), newcomer(1, 12, 4), newcomer(2, 12, 4)};
  CHECK(choose_range(swarm, swarm[1]) == BlockRange{0, 4});
  CHECK(choose_range(swarm, swarm[2]) == BlockRange{4, 8});
  CHECK(choose_range(swarm, swarm[0]) == BlockRange{8, 12});
}

TEST_CASE("a restarted node keeps its last range unless it is needed elsewhere") {
  const NodeRecord self = newcomer(9, 8, 4);
  CHECK(choose_range(equal_nodes(8, {{0, 8}}), self, {4, 8}) == BlockRange{4, 8});
  CHECK(choose_range(equal_nodes(8, {{4, 8}}), self, {4, 8}) == BlockRange{0, 4});
  CHECK(choose_range({}, self, {6, 10}) == BlockRange{0, 4});
}

TEST_CASE("nodes that are leaving, or hold another model or weight type, are not counted") {
  auto swarm = equal_nodes(2, {{1, 2}, {0, 1}, {0, 1}, {0, 1}});
  swarm[1].state = NodeState::leaving;
  swarm[2].model = ModelCard{.digest = "another", .num_blocks = 2};
  swarm[3].arithmetic.weights = "another";
  CHECK(choose_range(swarm, newcomer(9, 2, 1)) == BlockRange{0, 1});
  CHECK_FALSE(can_move(swarm, node_record(9, 2, {0, 1}, 1), {1, 2}));
  swarm[3].arithmetic = swarm[0].arithmetic;
  CHECK(can_move(swarm, node_record(9, 2, {0, 1}, 1), {1, 2}));
}

TEST_CASE("a node moves to close a gap, unless no arrangement covers the model") {
  CHECK(first_one_moves_to(8, {{0, 4}, {0, 4}}) == BlockRange{4, 8});
  CHECK_FALSE(first_one_moves_to(12, {{0, 4}, {0, 4}}));
}

TEST_CASE("a node moves for a clear gain in throughput, and not for none") {
  CHECK(first_one_moves_to(8, {{0, 4}, {0, 4}, {0, 4}, {4, 8}}) == BlockRange{4, 8});
  CHECK_FALSE(first_one_moves_to(8, {{0, 4}, {0, 4}, {4, 8}}));
}

TEST_CASE("a claim stands while it is worthwhile, and falls when another node has met the need") {
  auto swarm = equal_nodes(8, {{0, 2}, {0, 2}, {0, 2}, {0, 2}, {0, 8}});
  REQUIRE(better_range(swarm, swarm[0]) == BlockRange{2, 4});
  CHECK(is_still_better(swarm, swarm[0], {6, 8}));
  swarm[1].target = swarm[2].target = {2, 4};
  CHECK_FALSE(is_still_better(swarm, swarm[0], {2, 4}));
}

TEST_CASE("a pinned node stays") {
  auto swarm = equal_nodes(8, {{0, 4}, {0, 4}});
  swarm[0].pinned = true;
  CHECK_FALSE(better_range(swarm, swarm[0]));
}

TEST_CASE("a node cannot hand its blocks to one that is loading or moving away") {
  auto swarm = equal_nodes(8, {{0, 4}, {0, 4}});
  CHECK(can_move(swarm, swarm[0], {4, 8}));
  SUBCASE("loading") { swarm[1].state = NodeState::joining; }
  SUBCASE("moving") { swarm[1].target = {1, 5}; }
  CHECK_FALSE(can_move(swarm, swarm[0], {4, 8}));
}

TEST_CASE("a swarm with exactly enough capacity reaches full coverage from any start") {
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    const int depth = 4 + seed % 37;
    SimulatedSwarm swarm(depth, /*look_period=*/16, seed);
    for (int left = depth; left > 0;) {
      const int size = swarm.draw(1, std::min(left, depth / 2));
      const int begin = swarm.draw(0, depth - size);
      swarm.add_online({begin, begin + size}, static_cast<float>(swarm.draw(20, 600)));
      left -= size;
    }
    REQUIRE(swarm.settle(2000));
    CHECK(swarm.balance() > 0);
    CHECK(swarm.gaps_opened() == 0);
  }
}

TEST_CASE("small swarms of any make-up come to rest without opening a gap") {
  for (int seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    SimulatedSwarm swarm(40, /*look_period=*/16, seed);
    for (int node = 0; node < 3 + seed % 12; ++node) swarm.add_random_node(harsh);
    churn(swarm, harsh, 10);
    REQUIRE(swarm.settle(2000));
    CHECK(swarm.gaps_opened() == 0);
  }
}

TEST_CASE("1,000 unequal nodes under churn keep the weakest block within 90% of an even spread") {
  SimulatedSwarm swarm = large_swarm(churning, 1);
  CHECK(churn(swarm, churning, 500) >= 0.9);
  CHECK(swarm.settle(500));
  CHECK(swarm.gaps_opened() == 0);

  const auto peers = table_of(swarm.records(), Time{}).peers(Time{});
  const auto route = fastest_route(peers, {.model = "digest", .blocks = {0, large_swarm_depth}});
  int reached = 0;
  for (const Leg& leg : route.value_or(Route{}).legs) {
    CHECK(leg.node.record.blocks.contains(leg.blocks));
    CHECK(std::exchange(reached, leg.blocks.end) == leg.blocks.begin);
  }
  CHECK(reached == large_swarm_depth);
}

TEST_CASE("a large swarm that loses every holder of a block evens itself out, and rests") {
  SimulatedSwarm swarm = large_swarm(harsh, 2);
  churn(swarm, harsh, 50);
  swarm.kill_holders_of(30);
  REQUIRE(swarm.balance() == 0);
  CHECK(swarm.settle(1500));
  CHECK(swarm.balance() >= 0.9);
  CHECK(swarm.gaps_opened() == 0);
}

}  // namespace
}  // namespace floret::test
