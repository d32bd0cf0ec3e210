#pragma once

#include "runtime/cache/ragged_input.hpp"
#include "runtime/serving/host.hpp"
#include "runtime/serving/step_order.hpp"

namespace floret {

struct SessionTimeouts {
  Duration idle = std::chrono::minutes(5);     ///< Without a step.
  Duration client = std::chrono::seconds(10);  ///< Without any sign of life.
};

/// A node's side of one inference session. Whatever throws here ends it.
class Session {
public:
  /// Asks for room in the cache; `request` is answered once there is some.
  Session(Host& host, const Caller& owner, RequestId request, const Open& open, Time now);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { cancel_.request_stop(); }

  Ticket ticket() const { return ticket_; }
  bool is_opening() const { return opening_.has_value(); }

  /// The owner is alive, and reachable on this connection.
  void hear(ConnectionId connection, Time now);
  void add_step(const Step& step, const std::vector<Tensor>& tensors, bool from_owner, Time now);
  /// What it last asked of the host has succeeded.
  void resume(const Outcome& outcome, Time now);
  void check_still_wanted(const SessionTimeouts& timeouts, Time now) const;
  void tell_owner(const Failure& cause);

private:
  /// The step on the device, and how far it has come.
  struct Running {
    Step step;
    RaggedInput rest;
    Time arrival;
    std::vector<Tensor> outputs;
    std::uint32_t reused = 0;  // Before the first token that was computed.
    bool has_computed = false;
  };

  void check_arrival(const Step& step, const std::vector<Tensor>& tensors) const;
  void start_next(Time now);
  void submit_rest(const Running& running, std::vector<int> reorder, Time now);
  void advance(Running& running, const Outcome& outcome, Time now);
  void deliver(Running finished, Time now);

  Host& host_;
  SessionId id_;
  ConnectionId connection_;
  std::optional<RequestId> opening_;
  BlockRange blocks_;
  ModelCard model_;
  int max_batch_size_ = 0;
  BlockAdapters adapters_;
  Key prefix_root_{};
  Ticket ticket_;
  Lease cache_;
  Lease blocks_in_use_;
  std::stop_source cancel_;

  std::vector<int> lengths_;
  std::uint64_t last_reorder_ = 0;
  StepOrder order_;
  std::optional<Running> running_;
  Time heard_;
  Time used_;
};

}  // namespace floret
