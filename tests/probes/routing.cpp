// probe_routing [SEED]: simulates 1,000 unequal nodes under churn, and prints as one JSON line how
// evenly they stayed placed and how long a client takes to find a route through them.

#include <cstdio>

#include "tests/support/simulated_swarm.hpp"

namespace {

using namespace floret;

constexpr int ticks = 1000;

double median_route_ms(test::SimulatedSwarm& swarm, const RouteRequest& request) {
  const NodeTable table = test::table_of(swarm.records(), Clock::now());
  std::vector<double> times(101);
  for (double& time : times) {
    const Time start = Clock::now();
    std::vector<Peer> peers = table.peers(start);
    for (Peer& peer : peers) peer.round_trip = std::chrono::microseconds(swarm.draw(200, 50'000));
    if (!fastest_route(peers, request)) fail(Fault::internal, "the swarm has no route");
    time = to_seconds(Clock::now() - start) * 1e3;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  const std::uint64_t seed = argc > 1 ? parse_integer(argv[1]) : 1;
  test::SimulatedSwarm swarm = test::large_swarm(test::churning, seed);
  const double worst = test::churn(swarm, test::churning, ticks);
  test::SimulatedSwarm harsh = test::large_swarm(test::harsh, seed);
  const double worst_harsh = test::churn(harsh, test::harsh, ticks);
  RouteRequest request{.model = "digest", .blocks = {0, test::large_swarm_depth}};
  const double first = median_route_ms(swarm, request);
  request.arithmetic.assign(test::large_swarm_depth, swarm.records().front().arithmetic);
  const double recovery = median_route_ms(swarm, request);
  fmt::print(R"({{"nodes":{},"blocks":{},"route_ms":{:.3f},"recovery_route_ms":{:.3f},)"
             R"("worst_ratio":{:.4f},"worst_ratio_harsh":{:.4f},"moves":{},"gaps_opened":{}}})"
             "\n",
             test::large_swarm_nodes, test::large_swarm_depth, first, recovery, worst, worst_harsh,
             swarm.moves(), swarm.gaps_opened() + harsh.gaps_opened());
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
