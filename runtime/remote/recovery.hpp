#pragma once

#include <map>
#include <optional>
#include <stop_token>

#include "runtime/remote/swarm.hpp"

namespace floret {

/// An error that one node caused, or reported.
class NodeError : public Error {
public:
  NodeError(const Leg& leg, const Failure& failure);

  const Endpoint& node() const { return node_; }

  /// Its output was not finite, which the input may just as well have caused.
  bool overflowed = false;
  /// It refused by a limit of its own, which another node may not have.
  bool is_own_limit = false;

private:
  Endpoint node_;
};

/// Throws NodeError for a failure, and for garbage.
void check_outputs(const Leg& leg, const Message& reply, std::span<const Shape> expected);

using Planner = std::function<std::optional<Route>(std::span<const Peer>, const RouteRequest&)>;

/// Through the preferred peers alone if they suffice, and otherwise a makeshift through any.
std::optional<Route> plan_preferring(std::span<const Peer> peers, const RouteRequest& request,
                                     const Planner& plan,
                                     const std::function<bool(const Peer&)>& is_preferred);

/// One call's efforts to get its work done. Since its last progress, it may spend the timeout on
/// waiting for nodes, and it pauses a little longer after each failure.
class Recovery {
public:
  /// After a stop request it waits for no more nodes.
  Recovery(Swarm& swarm, const ModelCard& model, std::stop_token stop = {})
      : swarm_(swarm), model_(model), stop_(std::move(stop)) {}

  /// Waits for the swarm to cover the blocks, and otherwise fails naming those that it lacks.
  Route find_route(const RouteRequest& request, const Planner& plan);
  /// Rethrows the caller's own mistakes, and anything else once time is up.
  void survive(const NodeError& error);
  void note_progress();
  /// Time that nodes spend computing, as in a long replay, is not waiting.
  template <class Work>
  void while_computing(const Work& work) {
    const Time start = Clock::now();
    const auto excuse = [&] {
      if (deadline_) *deadline_ += Clock::now() - start;
    };
    try {
      work();
    } catch (const NodeError&) {
      excuse();
      throw;
    }
    excuse();
  }
  Duration time_left() { return std::max(deadline() - Clock::now(), Duration::zero()); }

private:
  struct Record {
    int failures = 0;
    bool overflowed = false;
    bool is_last_resort = false;
  };

  std::optional<Route> plan_around_failures(std::span<const Peer> peers,
                                            const RouteRequest& request, const Planner& plan) const;
  Time deadline();
  void pause();

  Swarm& swarm_;
  const ModelCard& model_;
  std::stop_token stop_;
  std::optional<Time> deadline_;
  Duration next_pause_{};
  std::map<Endpoint, Record> failed_;
};

}  // namespace floret
