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
/// Its steps pass in order through a stage for each run of blocks on one device. A stage holds one
/// step, so the next can follow it as it would along a chain of nodes.
class Session {
public:
  /// Asks for room in the cache; `request` is answered once there is some.
  Session(Host& host, const Caller& owner, RequestId request, const Open& open, Time now);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { cancel_.request_stop(); }

  bool owns(Ticket ticket) const;
  bool is_opening() const { return opening_.has_value(); }

  /// The owner is alive, and reachable on this connection.
  void hear(ConnectionId connection, Time now);
  void add_step(const Step& step, const std::vector<Tensor>& tensors, bool from_owner, Time now);
  /// What it last asked of the host with that ticket has succeeded.
  void resume(Ticket ticket, const Outcome& outcome, Time now);
  void check_still_wanted(const SessionTimeouts& timeouts, Time now) const;
  void tell_owner(const Failure& cause);

private:
  /// A step that has been taken up.
  struct Running {
    Step step;
    Time arrival;
    std::vector<int> reorder;
    std::vector<bool> is_reused;  // For each token: by every stage so far.
    Lease memory;
  };

  /// How far that step has come in one stage.
  struct Passage {
    Running running;
    RaggedInput rest;
    std::vector<Tensor> outputs;
    std::uint32_t answered = 0;  // Tokens.
  };

  struct Stage {
    Ticket ticket = 0;  // Also its id in the cache.
    BlockRange blocks;
    BlockAdapters adapters;
    Key prefix_root{};
    std::optional<Passage> passage;
  };

  void reserve_next();
  void check_arrival(const Step& step, const std::vector<Tensor>& tensors) const;
  void start_next(Time now);
  void enter(Stage& stage, Running running, Tensor input, Time now);
  void submit_rest(const Stage& stage, const Passage& passage, Time now);
  void advance(const Stage& stage, Passage& passage, const Outcome& outcome, Time now);
  void move_finished_on(Time now);
  void deliver(Running finished, const Tensor& output, Time now);

  Host& host_;
  PeerId owner_;
  SessionId id_;
  ConnectionId connection_;
  std::optional<RequestId> opening_;
  BlockRange blocks_;
  ModelCard model_;
  int max_batch_size_ = 0;
  std::vector<Stage> stages_;
  std::map<int, CacheClaims> unreserved_;  // By device.
  Time reserve_by_;
  std::vector<Lease> caches_;
  Lease blocks_in_use_;
  std::stop_source cancel_;

  std::vector<int> lengths_;
  std::uint64_t last_reorder_ = 0;
  StepOrder order_;
  Time heard_;
  Time used_;
};

}  // namespace floret
