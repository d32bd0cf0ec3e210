#pragma once

#include <optional>

#include "runtime/remote/swarm.hpp"

namespace floret {

/// An error that one node caused, or reported.
class NodeError : public Error {
public:
  NodeError(const Leg& leg, const Failure& failure);

  const Endpoint& node() const { return node_; }

private:
  Endpoint node_;
};

/// The one tensor in a node's reply. Throws NodeError for a failure, and for garbage.
Tensor checked_output(const Leg& leg, const Message& reply, const Shape& expected);

using Planner = std::function<std::optional<Route>(std::span<const Peer>, const RouteRequest&)>;

/// One call's efforts to get its work done. They last for the timeout, counted from the last
/// progress, and pause a little longer after each failure.
class Recovery {
public:
  Recovery(Swarm& swarm, const ModelCard& model) : swarm_(swarm), model_(model) {}

  /// Waits for the swarm to cover the blocks, and otherwise fails naming those that it lacks.
  Route find_route(const RouteRequest& request, const Planner& plan);
  /// Rethrows the caller's own mistakes, and anything else once time is up.
  void survive(const NodeError& error);
  void note_progress();
  Duration time_left() { return std::max(deadline() - Clock::now(), Duration::zero()); }

private:
  Time deadline();
  void pause();

  Swarm& swarm_;
  const ModelCard& model_;
  std::optional<Time> deadline_;
  Duration next_pause_{};
  int failures_ = 0;
};

}  // namespace floret
