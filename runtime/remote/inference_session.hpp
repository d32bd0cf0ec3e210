#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "runtime/remote/pipeline.hpp"
#include "runtime/remote/recovery.hpp"
#include "runtime/remote/remote_adapter.hpp"
#include "runtime/remote/replay_log.hpp"
#include "runtime/remote/step_times.hpp"

namespace floret {

struct SessionOptions {
  int rows = 1;
  /// Positions for each row that the nodes promise room for. Rows may grow past them.
  int reserve = 1;
  /// Inputs go in chunks of at most this many tokens, which overlap across the nodes.
  int chunk_tokens = 256;
  /// Nodes share cached prefixes only among one client's sessions of one scope, such as an API key.
  std::string scope;
  /// Once it is stopped, every call that would wait fails as `gone`, and blames no node.
  std::stop_token stop;
};

/// Rows of tokens whose keys and values are cached along a route. It keeps what went into each
/// node, so when one fails, others take over its blocks and the results go on unchanged.
/// A call that throws has changed no position, and the session can still be used.
class InferenceSession {
public:
  InferenceSession(std::shared_ptr<Swarm> swarm, ModelCard model, BlockRange blocks,
                   SessionOptions options, RemoteAdapter adapter = {});

  /// [rows, tokens, hidden] in and out.
  Tensor step(const Tensor& hidden);
  /// Row i takes counts[i] tokens, which may be none. [tokens, hidden] in and out.
  Tensor step(std::span<const int> counts, const Tensor& hidden);
  /// The first half of `step`, so that up to 16 steps can be on their way at once.
  void send(std::span<const int> counts, const Tensor& hidden);
  /// The output of the oldest of them. If this throws, all of them are forgotten.
  Tensor receive();

  /// Replaces the options' token, so that a session can go on after a stop.
  void set_stop(std::stop_token stop) { options_.stop = std::move(stop); }

  /// Forgets the steps on their way.
  void forget_sent();
  /// Forgets the steps on their way, and every row's tokens from `position` on.
  void rewind(int position);
  void rewind(int row, int position);
  /// Row i becomes a copy of row sources[i], as in a beam search.
  void reorder(std::span<const int> sources);

  /// Where the row's next token goes, behind the steps on their way.
  int position(int row = 0) const;
  std::vector<Leg> route() const;
  /// About how long a step spends on the wire.
  Duration travel_time() const;
  /// Of recent steps, since the route last changed. There is a time for each leg, or a zero.
  StepTimes step_times() const;
  /// How many of the first row's tokens so far were in every node's prefix cache, replays aside.
  int reused_tokens() const { return reused_tokens_; }
  /// How often blocks had to be moved to other nodes.
  int recoveries() const { return recoveries_; }
  /// False once a recovery has had to use other arithmetic.
  bool is_exact() const { return exact_; }

private:
  /// Some blocks, what has gone into them, and the node that has them cached, if one does.
  struct Stage {
    BlockRange blocks;
    ReplayLog log;
    std::unique_ptr<NodeSession> session;

    bool is_hole() const { return !session; }
  };

  /// A step that has been sent and not received.
  struct Sent {
    RaggedInput rest;  // What has yet to pass the whole route.
    std::vector<int> lengths_after;
    bool is_decode = false;
    std::vector<Tensor> outputs;
  };

  template <class Attempt>
  void persevere(Attempt attempt);
  void check_nothing_sent(std::string_view action) const;
  void start_pipeline();
  void finish_oldest(Recovery& recovery);
  void vacate(Stage& stage);
  void leave_departing_nodes();
  void fill_holes(Recovery& recovery);
  std::vector<Stage> replace(const Stage& hole, Recovery& recovery);
  void replay(const ReplayLog& log, std::span<Stage> stages);
  void note_arithmetic(const Route& route);
  RouteRequest request_for(BlockRange blocks) const;
  static std::vector<NodeSession*> chain_of(std::span<const Stage> stages);

  std::shared_ptr<Swarm> swarm_;
  ModelCard model_;
  SessionOptions options_;
  RemoteAdapter adapter_;
  std::shared_ptr<Inbox> inbox_;
  std::vector<Stage> stages_;

  std::deque<Sent> sent_;
  std::unique_ptr<Pipeline> pipeline_;  // Carries them, while every stage has a node.

  std::vector<int> lengths_;
  std::vector<int> pending_reorder_;  // It travels with the next step.
  std::uint64_t reorders_ = 0;
  std::uint64_t epoch_ = 0;

  std::vector<Leg> first_route_;
  RecentSteps recent_steps_;
  int reused_tokens_ = 0;
  int recoveries_ = 0;
  bool exact_ = true;
};

}  // namespace floret
