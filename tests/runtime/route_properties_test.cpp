#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "runtime/routing/route.hpp"
#include "tests/support/records.hpp"
#include "tests/support/seeded.hpp"

// routing_test.cpp shows that a route is the fastest. Here, that it is allowed in any swarm.

namespace floret::test {
namespace {

constexpr int depth = 8;
constexpr std::array weight_types{"bf16", "int8"};

Peer any_peer(int number, Dice& dice) {
  const int begin = std::max(0, dice.between(-3, depth - 1));
  const BlockRange blocks{begin, std::min(depth, begin + dice.between(0, depth))};
  // A record may claim any finite speed.
  const float speed = dice.pick(std::array{0.0F, 1e-40F, 50.0F, 100.0F, 400.0F, 3e38F});
  NodeRecord record = node_record(number, depth, blocks, speed);
  record.arithmetic.weights = dice.pick(weight_types);
  if (dice.one_in(8)) record.state = dice.pick(std::array{NodeState::joining, NodeState::leaving});
  if (dice.one_in(8)) record.model = ModelCard{.digest = "another"};
  NodeInfo info{.record = record,
                .cache_free = static_cast<std::uint64_t>(dice.between(0, 2 * depth)),
                .page_bytes = 1,
                .sessions = dice.between(0, 4)};
  if (!dice.one_in(4)) info.adapters = {{"name", "digest"}};
  return {info, std::chrono::milliseconds(dice.between(0, 50)), dice.one_in(5)};
}

struct Scene {
  explicit Scene(Dice& dice) {
    for (int count = dice.between(0, 12); count > 0; --count) {
      peers.push_back(any_peer(static_cast<int>(peers.size()), dice));
    }
    const int begin = dice.between(0, 2);
    request.blocks = {begin, dice.between(begin + 1, depth)};
    request.allow_mixed = dice.one_in(3);
    if (!request.allow_mixed && dice.one_in(3)) request.weights = dice.pick(weight_types);
    if (dice.one_in(3)) request.adapter = {"name", "digest"};
  }

  bool may_compute(const Peer& peer, int block, const std::string& weights) const {
    const NodeRecord& record = peer.info.record;
    return record.state == NodeState::online && record.holds("digest") &&
           record.blocks.contains(block) && (!request.adapter || !peer.info.adapters.empty()) &&
           (request.allow_mixed || record.arithmetic.weights == weights) &&
           request.weights.value_or(weights) == weights;
  }

  bool has_route(bool with_banned) const {
    return std::ranges::any_of(weight_types, [&](const std::string& weights) {
      bool is_covered = true;
      for (int block = request.blocks.begin; block < request.blocks.end; ++block) {
        is_covered &= std::ranges::any_of(peers, [&](const Peer& peer) {
          return may_compute(peer, block, weights) && (with_banned || !peer.banned);
        });
      }
      return is_covered;
    });
  }

  const Peer& peer_of(const Leg& leg) const {
    return peers.at(leg.node.record.endpoint.address.port);
  }

  void check_allowed(const Route& route) const {
    int next = request.blocks.begin;
    for (const Leg& leg : route.legs) {
      REQUIRE(leg.blocks.begin == next);
      for (; next < leg.blocks.end; ++next) {
        REQUIRE(may_compute(peer_of(leg), next, route.legs[0].node.record.arithmetic.weights));
      }
    }
    REQUIRE(next == request.blocks.end);
  }

  bool uses_banned(const Route& route) const {
    return std::ranges::any_of(route.legs, [&](const Leg& leg) { return peer_of(leg).banned; });
  }

  bool overfills_a_cache(const Route& route) const {
    std::map<const Peer*, std::uint64_t> pages;
    return std::ranges::any_of(route.legs, [&](const Leg& leg) {
      return (pages[&peer_of(leg)] += leg.blocks.size()) > leg.node.cache_free;
    });
  }

  std::vector<Peer> peers;
  RouteRequest request{.model = "digest", .pages_per_block = 1};
};

TEST_CASE("in any swarm there is a fastest route just when one is possible, and it is allowed") {
  std::set<std::string> seen;
  for_seeds(2000, [&](Dice& dice) {
    const Scene scene(dice);
    const auto route = fastest_route(scene.peers, scene.request);
    REQUIRE(route.has_value() == scene.has_route(/*with_banned=*/true));
    if (!route) return;
    scene.check_allowed(*route);
    CHECK(scene.uses_banned(*route) == !scene.has_route(/*with_banned=*/false));
    CHECK(route->is_makeshift == (scene.uses_banned(*route) || scene.overfills_a_cache(*route)));
    seen.insert(route->is_makeshift ? "makeshift" : "sound");
  });
  CHECK(seen.size() == 2);
}

TEST_CASE("in any swarm a training route is drawn just when one is possible, and it is allowed") {
  for_seeds(2000, [](Dice& dice) {
    const Scene scene(dice);
    const auto route = spread_route(scene.peers, scene.request, dice.engine);
    REQUIRE(route.has_value() == scene.has_route(/*with_banned=*/true));
    if (!route) return;
    scene.check_allowed(*route);
    CHECK(route->is_makeshift == scene.uses_banned(*route));
  });
}

}  // namespace
}  // namespace floret::test
