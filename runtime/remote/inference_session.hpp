#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/remote/node_session.hpp"
#include "runtime/remote/recovery.hpp"
#include "runtime/remote/replay_log.hpp"

namespace floret {

struct SessionOptions {
  int rows = 1;
  /// Positions for each row that the nodes promise room for. Rows may grow past them.
  int reserve = 1;
  /// Longer inputs go in chunks of this many tokens, or of fewer if a node asks for that.
  int chunk_tokens = 256;
};

/// Rows of tokens whose keys and values are cached along a route. It keeps what went into each
/// node, so when one fails, others take over its blocks and the results go on unchanged.
/// A call that throws has changed no position, and the session can still be used.
class InferenceSession {
public:
  InferenceSession(std::shared_ptr<Swarm> swarm, ModelCard model, BlockRange blocks,
                   SessionOptions options);

  /// [rows, tokens, hidden] in and out.
  Tensor step(const Tensor& hidden);
  /// Row i takes counts[i] tokens, which may be none. [tokens, hidden] in and out.
  Tensor step(std::span<const int> counts, const Tensor& hidden);
  /// Forgets every row's tokens from `position` on.
  void rewind(int position);
  void rewind(int row, int position);
  /// Row i becomes a copy of row sources[i], as in a beam search.
  void reorder(std::span<const int> sources);

  int position(int row = 0) const { return lengths_.at(row); }
  std::vector<Leg> route() const;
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
  };

  template <class Attempt>
  void persevere(Attempt attempt);
  void push_through(RaggedInput& input, std::vector<Tensor>& outputs, Recovery& recovery);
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
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::vector<Stage> stages_;

  std::vector<int> lengths_;
  std::vector<int> pending_reorder_;  // It travels with the next step.
  std::uint64_t reorders_ = 0;
  std::uint64_t epoch_ = 0;

  std::vector<Leg> first_route_;
  int recoveries_ = 0;
  bool exact_ = true;
};

}  // namespace floret
