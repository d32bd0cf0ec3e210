#include "runtime/routing/route.hpp"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>

#include "runtime/base/contains.hpp"

namespace floret {
namespace {

using Candidates = std::vector<const Peer*>;

// In seconds. Each penalty outweighs any real latency, and all of the lesser ones.
constexpr double hop_overhead = 0.0003;
constexpr double short_of_cache = 1e3;
constexpr double other_arithmetic = 1e5;
constexpr double banned = 1e9;

constexpr std::string_view lossless = "none";

Candidates candidates(std::span<const Peer> peers, const RouteRequest& request,
                      const std::optional<std::string>& weights) {
  Candidates found;
  for (const Peer& peer : peers) {
    const NodeRecord& record = peer.info.record;
    if (record.serves(request.model) && !record.blocks.overlap(request.blocks).empty() &&
        (!weights || record.arithmetic.weights == *weights) &&
        (!request.adapter || contains(peer.info.adapters, *request.adapter))) {
      found.push_back(&peer);
    }
  }
  return found;
}

std::vector<BlockRange> gaps(const Candidates& group, BlockRange blocks) {
  std::vector<BlockRange> held;
  for (const Peer* peer : group) held.push_back(peer->info.record.blocks);
  return uncovered(blocks, held);
}

/// Each set of peers that covers the blocks and may share a route.
std::vector<Candidates> complete_groups(std::span<const Peer> peers, const RouteRequest& request) {
  std::set<std::optional<std::string>> types{request.allow_mixed ? std::nullopt : request.weights};
  if (!request.allow_mixed && !request.weights) {
    types.clear();
    for (const Peer& peer : peers) types.insert(peer.info.record.arithmetic.weights);
  }
  std::vector<Candidates> groups;
  for (const auto& type : types) {
    Candidates group = candidates(peers, request, type);
    if (gaps(group, request.blocks).empty()) groups.push_back(std::move(group));
  }
  return groups;
}

bool computes_alike(const Arithmetic& one, const Arithmetic& other) {
  return std::tie(one.weights, one.cache, one.device, one.kernels) ==
         std::tie(other.weights, other.cache, other.device, other.kernels);
}

double speed_of(const Peer& peer) { return std::max(peer.info.record.blocks_per_second, 0.1F); }

double one_way(const Peer& peer) { return to_seconds(peer.round_trip) / 2; }

double cost_of_entering(const Peer& peer) {
  return one_way(peer) + hop_overhead + (peer.banned ? banned : 0);
}

double cost_of_block(const Peer& peer, const RouteRequest& request, int block) {
  // Sessions share each pass over the weights, so one more costs far less than the first.
  double cost = (1 + peer.info.sessions / 4.0) / speed_of(peer);
  if (block + 1 == request.blocks.end) cost += one_way(peer);  // Back to the client.
  if (!request.arithmetic.empty() &&
      !computes_alike(request.arithmetic[block - request.blocks.begin],
                      peer.info.record.arithmetic)) {
    cost += other_arithmetic;
  }
  return cost;
}

/// Of passing a block's output on in this encoding.
double cost_of_rounding(std::string_view wire, const RouteRequest& request, int block) {
  if (request.arithmetic.empty()) return 0;
  return request.arithmetic[block - request.blocks.begin].wire == wire ? 0 : other_arithmetic;
}

/// How many blocks of this session its free cache has room for.
double room_in_blocks(const Peer& peer, const RouteRequest& request) {
  const double per_block =
      static_cast<double>(request.pages_per_block) * static_cast<double>(peer.info.page_bytes);
  return per_block == 0 ? max_model_depth : static_cast<double>(peer.info.cache_free) / per_block;
}

/// The cheapest way to have computed every block before some boundary.
struct Arrival {
  double cost = std::numeric_limits<double>::infinity();
  const Peer* through = nullptr;
  int from = 0;
};

int blocks_given_to(const Peer& peer, std::span<const Arrival> best, int boundary) {
  int blocks = 0;
  for (; best[boundary].through != nullptr; boundary = best[boundary].from) {
    if (best[boundary].through == &peer) blocks += boundary - best[boundary].from;
  }
  return blocks;
}

/// Tries each leg that enters `peer` at `begin`.
void extend(std::span<Arrival> best, int begin, const Peer& peer, const RouteRequest& request) {
  const BlockRange held = peer.info.record.blocks.overlap(request.blocks);
  double room = room_in_blocks(peer, request);
  const bool is_cramped = room < held.size();
  // A route may come back to a node, and its legs there then share the cache.
  if (is_cramped) room -= blocks_given_to(peer, best, begin);
  const double entering = cost_of_entering(peer);
  double cost = best[begin].cost + entering;
  for (int end = begin + 1; end <= held.end; ++end) {
    cost += cost_of_block(peer, request, end - 1) + (end - begin > room ? short_of_cache : 0);
    const double ending = cost_of_rounding(peer.info.record.arithmetic.wire, request, end - 1);
    if (cost + ending < best[end].cost) best[end] = {cost + ending, &peer, begin};
    cost += cost_of_rounding(lossless, request, end - 1);
    // Entering at `end` instead would be cheaper, however far the leg goes.
    if (!is_cramped && cost > best[end].cost + entering) return;
  }
}

std::pair<double, Route> cheapest(const Candidates& group, const RouteRequest& request) {
  const auto [first, last] = request.blocks;
  std::vector<Arrival> best(last + 1);
  best[first].cost = 0;
  for (int begin = first; begin < last; ++begin) {
    for (const Peer* peer : group) {
      if (peer->info.record.blocks.contains(begin)) extend(best, begin, *peer, request);
    }
  }
  Route route{.is_makeshift = best[last].cost >= short_of_cache};
  for (int end = last; end > first; end = best[end].from) {
    route.legs.push_back({best[end].through->info, {best[end].from, end}});
  }
  std::ranges::reverse(route.legs);
  return {best[last].cost, std::move(route)};
}

const Peer& draw_holder(const Candidates& group, int block, std::mt19937_64& random) {
  std::vector<double> shares;
  for (const Peer* peer : group) {
    const BlockRange held = peer->info.record.blocks;
    const double share = speed_of(*peer) / held.size() / (peer->banned ? banned : 1);
    shares.push_back(held.contains(block) ? share : 0);
  }
  return *group[std::discrete_distribution<std::size_t>(shares.begin(), shares.end())(random)];
}

}  // namespace

Arithmetic arithmetic_of(const Leg& leg, int block) {
  Arithmetic arithmetic = leg.node.record.arithmetic;
  if (block + 1 < leg.blocks.end) arithmetic.wire = lossless;
  return arithmetic;
}

bool gives_same_bits(const Leg& first, const Leg& later) {
  const int last_shared = first.blocks.overlap(later.blocks).end - 1;
  const Arithmetic arithmetic = arithmetic_of(first, last_shared);
  // LibTorch's sums depend on the chunking.
  return arithmetic == arithmetic_of(later, last_shared) && arithmetic.kernels.starts_with("tuned");
}

std::optional<Route> fastest_route(std::span<const Peer> peers, const RouteRequest& request) {
  std::optional<Route> best;
  double least = std::numeric_limits<double>::infinity();
  for (const Candidates& group : complete_groups(peers, request)) {
    if (auto [cost, route] = cheapest(group, request); cost < least) {
      least = cost;
      best = std::move(route);
    }
  }
  return best;
}

std::optional<Route> spread_route(std::span<const Peer> peers, const RouteRequest& request,
                                  std::mt19937_64& random) {
  const auto groups = complete_groups(peers, request);
  if (groups.empty()) return std::nullopt;
  const Candidates& group = *std::ranges::max_element(groups, {}, &Candidates::size);
  Route route;
  for (BlockRange rest = request.blocks; !rest.empty(); rest.begin = route.legs.back().blocks.end) {
    const Peer& peer = draw_holder(group, rest.begin, random);
    route.legs.push_back({peer.info, rest.overlap(peer.info.record.blocks)});
    route.is_makeshift |= peer.banned;
  }
  return route;
}

std::vector<BlockRange> missing_blocks(std::span<const Peer> peers, const RouteRequest& request,
                                       const std::optional<std::string>& weights) {
  return gaps(candidates(peers, request, weights), request.blocks);
}

}  // namespace floret
