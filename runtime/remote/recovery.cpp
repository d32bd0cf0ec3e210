#include "runtime/remote/recovery.hpp"

#include <algorithm>

#include "runtime/base/log.hpp"
#include "runtime/base/sleep.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

// Worth telling the user about.
constexpr Duration long_wait = 3s;
// Even a call without a timeout gives up on a node that fails like this, if there is no other.
constexpr int most_internal_failures = 20;

std::string hint_about(const Swarm& swarm, std::span<const Peer> peers, const ModelCard& model,
                       BlockRange gap) {
  const auto would_help = [&](const NodeRecord& record) {
    return record.holds(model.digest) && !record.blocks.overlap(gap).empty();
  };
  for (const Peer& peer : peers) {
    const NodeRecord& record = peer.info.record;
    if (record.state == NodeState::joining && would_help(record)) {
      return fmt::format("the node at {} is still loading them, and --timeout must allow for that",
                         to_string(record.endpoint.address));
    }
  }
  for (const auto& [record, cause, name] : swarm.unreachable()) {
    if (would_help(record)) {
      return fmt::format("the node at {} announced them, but {}",
                         to_string(record.endpoint.address), cause);
    }
  }
  for (const Peer& peer : peers) {
    const auto& theirs = peer.info.record.model;
    if (theirs && theirs->name == model.name && theirs->digest != model.digest) {
      return "the swarm serves other weights under that name; see `floret status`";
    }
  }
  return fmt::format("start one with `floret serve {} --blocks {}`", model.name, to_string(gap));
}

std::string explain_no_route(const Swarm& swarm, const ModelCard& model,
                             const RouteRequest& request) {
  const std::vector<Peer> peers = swarm.peers();
  if (const auto gaps = missing_blocks(peers, request, std::nullopt); !gaps.empty()) {
    if (request.adapter) {
      return fmt::format(
          "no node serves blocks {} of {} with the adapter {}; start one with --adapters {}=DIR",
          to_string(gaps), model.name, request.adapter->name, request.adapter->name);
    }
    return fmt::format("no node serves blocks {} of {}: {}", to_string(gaps), model.name,
                       hint_about(swarm, peers, model, gaps.front()));
  }
  if (const auto gaps = missing_blocks(peers, request, request.weights); !gaps.empty()) {
    return fmt::format(
        "no node serves blocks {} of {} in {}; --allow-mixed would use other weights",
        to_string(gaps), model.name, request.weights.value_or(""));
  }
  return fmt::format("no one weight type covers blocks {} of {}; --allow-mixed would combine them",
                     to_string(request.blocks), model.name);
}

}  // namespace

NodeError::NodeError(const Leg& leg, const Failure& failure)
    : Error(failure.fault, fmt::format("the node at {} (blocks {}): {}",
                                       to_string(leg.node.record.endpoint.address),
                                       to_string(leg.blocks), failure.message)),
      node_(leg.node.record.endpoint) {}

void check_outputs(const Leg& leg, const Message& reply, std::span<const Shape> expected) {
  if (const auto* failure = reply.as<Failure>()) throw NodeError(leg, *failure);
  const auto fits = [](const Tensor& tensor, const Shape& shape) {
    return tensor.dtype() == DType::f32 && tensor.shape() == shape;
  };
  if (!std::ranges::equal(reply.tensors, expected, fits)) {
    throw NodeError(leg, {Fault::internal, "its output has the wrong shape"});
  }
  if (!std::ranges::all_of(reply.tensors, is_finite)) {
    NodeError error(leg, {Fault::internal,
                          "its output is not finite: the input overflows, or the node is faulty"});
    error.overflowed = true;
    throw NodeError(error);
  }
}

std::optional<Route> plan_preferring(std::span<const Peer> peers, const RouteRequest& request,
                                     const Planner& plan,
                                     const std::function<bool(const Peer&)>& is_preferred) {
  std::vector<Peer> preferred;
  std::ranges::copy_if(peers, std::back_inserter(preferred), is_preferred);
  auto route = plan(preferred, request);
  if (route || preferred.size() == peers.size()) return route;
  route = plan(peers, request);
  if (route) route->is_makeshift = true;
  return route;
}

Route Recovery::find_route(const RouteRequest& request, const Planner& plan) {
  const auto route_through = [&](std::span<const Peer> peers) {
    return plan_around_failures(peers, request, plan);
  };
  const auto is_good = [&](std::span<const Peer> peers) {
    const auto route = route_through(peers);
    return route && !route->is_makeshift;
  };
  if (auto route = route_through(swarm_.peers()); route && !route->is_makeshift) return *route;
  const Time start = Clock::now();
  for (bool said_so = false;;) {
    // Even a timeout of zero gets one real look.
    const Time until = std::max(deadline(), Clock::now() + 250ms);
    if (auto route = route_through(swarm_.survey(is_good, until, stop_))) return *route;
    if (time_left() == 0s || stop_.stop_requested()) {
      throw Error(Fault::gone, explain_no_route(swarm_, model_, request));
    }
    if (Clock::now() - start > long_wait && time_left() > long_wait &&
        !std::exchange(said_so, true)) {
      log::info("waiting for nodes: {}", explain_no_route(swarm_, model_, request));
    }
    pause();
  }
}

// One failure may be innocent, such as an idle session's end. After two, this call looks elsewhere.
std::optional<Route> Recovery::plan_around_failures(std::span<const Peer> peers,
                                                    const RouteRequest& request,
                                                    const Planner& plan) const {
  return plan_preferring(peers, request, plan, [&](const Peer& peer) {
    const auto record = failed_.find(peer.info.record.endpoint);
    return record == failed_.end() || !record->second.is_last_resort;
  });
}

void Recovery::survive(const NodeError& error) {
  if ((error.fault() == Fault::mistake && !error.is_own_limit) || stop_.stop_requested())
    throw Error(error);
  const bool is_first = failed_.empty();
  Record& record = failed_[error.node()];
  ++record.failures;
  // It was chosen again only because nobody else could do better.
  if (error.overflowed && std::exchange(record.overflowed, true)) throw Error(error);
  if (error.is_own_limit && record.is_last_resort) throw Error(error);
  record.is_last_resort = record.failures >= 2 || error.overflowed || error.is_own_limit;
  // A lost connection is banned where it is noticed, and a node may be busy or leave in good faith.
  if (error.fault() == Fault::internal && !error.overflowed) swarm_.ban(error.node());
  swarm_.doubt(error.node());
  if (time_left() == 0s && !is_first) throw Error(error);
  if (error.fault() == Fault::internal && record.failures >= most_internal_failures)
    throw Error(error);
  log::write(record.failures == 1 ? log::Level::info : log::Level::debug,
             fmt::format("routing around {}", error.what()));
  pause();
}

void Recovery::note_progress() {
  // Another node has now computed that input, so the input was not to blame.
  for (const auto& [node, record] : std::exchange(failed_, {})) {
    if (record.overflowed) swarm_.ban(node);
  }
  deadline_.reset();
  next_pause_ = {};
}

Time Recovery::deadline() {
  if (!deadline_) deadline_ = Clock::now() + swarm_.options().timeout;
  return *deadline_;
}

void Recovery::pause() {
  sleep_unless_stopped(std::min(next_pause_, time_left()), stop_);
  next_pause_ = std::clamp<Duration>(2 * next_pause_, 10ms, 500ms);
}

}  // namespace floret
