#include "runtime/remote/inference_session.hpp"

#include <algorithm>

#include "runtime/cache/cache_ledger.hpp"
#include "runtime/remote/pipeline.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

// Short, because another node may have room by then.
constexpr Duration longest_wait_for_cache = 5s;

std::vector<int> permuted(const std::vector<int>& values, std::span<const int> sources) {
  std::vector<int> result;
  for (const int source : sources) result.push_back(values[source]);
  return result;
}

}  // namespace

/// Repeats the attempt, each time over a whole route, until it gets through.
template <class Attempt>
void InferenceSession::persevere(Attempt attempt) {
  Recovery recovery(*swarm_, model_);
  for (;;) {
    try {
      fill_holes(recovery);
      recovery.while_computing([&] { attempt(recovery); });
      return;
    } catch (const NodeError& error) {
      for (Stage& stage : stages_) {
        if (stage.session && stage.session->node() == error.node()) stage.session.reset();
      }
      recovery.survive(error);
    }
  }
}

InferenceSession::InferenceSession(std::shared_ptr<Swarm> swarm, ModelCard model, BlockRange blocks,
                                   SessionOptions options)
    : swarm_(std::move(swarm)), model_(std::move(model)), options_(options) {
  check_row_count(options.rows);
  check_context(options.reserve, model_);
  if (options.chunk_tokens < 1) refuse("a chunk cannot have {} tokens", options.chunk_tokens);
  lengths_.resize(options.rows);
  stages_.push_back({blocks, ReplayLog(options.rows)});
  persevere([](Recovery&) {});
}

Tensor InferenceSession::step(const Tensor& hidden) {
  if (hidden.shape().size() != 3 || hidden.size(0) != options_.rows) {
    refuse("expected a tensor [{}, tokens, {}], not {}", options_.rows, model_.hidden_size,
           to_string(hidden.shape()));
  }
  check_context(hidden.size(1), model_);
  const std::vector<int> counts(options_.rows, static_cast<int>(hidden.size(1)));
  return step(counts, hidden.reshape({hidden.size(0) * hidden.size(1), hidden.size(2)}))
      .reshape(hidden.shape());
}

Tensor InferenceSession::step(std::span<const int> counts, const Tensor& hidden) {
  if (counts.size() != lengths_.size()) {
    refuse("the session has {} rows, not {}", lengths_.size(), counts.size());
  }
  // The log keeps this, and the caller may reuse its own.
  RaggedInput input{.hidden = hidden.clone()};
  for (int row = 0; row < options_.rows; ++row) {
    if (counts[row] != 0) input.rows.push_back({row, lengths_[row], counts[row]});
  }
  check_hidden(hidden, check_rows(input.rows, lengths_, model_), model_);
  if (!is_finite(hidden)) refuse("the input is not finite");
  if (input.empty()) return input.hidden;

  // A node that takes over must have room for all that the rows have grown to.
  for (const StepRow& row : input.rows) {
    options_.reserve = std::max(options_.reserve, row.position + row.count);
  }
  leave_departing_nodes();
  std::vector<Tensor> outputs;
  try {
    persevere([&](Recovery& recovery) { push_through(input, outputs, recovery); });
  } catch (const Error&) {
    // Some nodes may have reordered their rows and others not, so all must start afresh.
    for (Stage& stage : stages_) {
      if (!pending_reorder_.empty()) stage.session.reset();
    }
    throw;
  }
  for (int row = 0; row < options_.rows; ++row) lengths_[row] += counts[row];
  return Tensor::concatenate(outputs);
}

// Positions are absolute, so a node that had already run a chunk just runs it again.
void InferenceSession::push_through(RaggedInput& input, std::vector<Tensor>& outputs,
                                    Recovery& recovery) {
  const auto commit = [&](const std::vector<StepRow>& rows, std::span<const Tensor> boundaries) {
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      if (!pending_reorder_.empty()) stages_[i].log.reorder(pending_reorder_);
      stages_[i].log.record({rows, boundaries[i]});
    }
    pending_reorder_.clear();
    outputs.push_back(boundaries.back());
    input.take(static_cast<int>(boundaries.back().size(0)));
    recovery.note_progress();
  };
  const Step first{.owner = swarm_->id(),
                   .epoch = ++epoch_,
                   .reorder = pending_reorder_,
                   .reorder_number = reorders_};
  Pipeline(chain_of(stages_), *inbox_, first, swarm_->options().request_timeout)
      .run(input, options_.chunk_tokens, commit);
}

void InferenceSession::rewind(int position) {
  if (position < 0 || position > std::ranges::min(lengths_)) {
    refuse("cannot rewind to position {}: a row holds {} tokens", position,
           std::ranges::min(lengths_));
  }
  std::ranges::fill(lengths_, position);
}

void InferenceSession::rewind(int row, int position) {
  if (row < 0 || row >= options_.rows || position < 0 || position > lengths_[row]) {
    refuse("cannot rewind row {} to position {}", row, position);
  }
  lengths_[row] = position;
}

void InferenceSession::reorder(std::span<const int> sources) {
  check_reorder(sources, lengths_.size());
  lengths_ = permuted(lengths_, sources);
  pending_reorder_ = pending_reorder_.empty() ? std::vector(sources.begin(), sources.end())
                                              : permuted(pending_reorder_, sources);
  ++reorders_;
}

std::vector<Leg> InferenceSession::route() const {
  std::vector<Leg> legs;
  for (const Stage& stage : stages_) {
    if (stage.session) legs.push_back(stage.session->leg());
  }
  return legs;
}

// A departing node keeps working meanwhile, so it is left only once others can take over.
void InferenceSession::leave_departing_nodes() {
  for (Stage& stage : stages_) {
    if (!stage.session || !stage.session->is_leaving) continue;
    swarm_->refresh(500ms);
    std::vector<Peer> others = swarm_->peers();
    std::erase_if(others, [&](const Peer& peer) {
      const NodeRecord& record = peer.info.record;
      return record.endpoint == stage.session->node() && record.blocks.contains(stage.blocks);
    });
    const auto route = fastest_route(others, request_for(stage.blocks));
    if (!route || route->is_makeshift) continue;
    swarm_->doubt(stage.session->node());
    stage.session.reset();
  }
}

void InferenceSession::fill_holes(Recovery& recovery) {
  const auto is_hole = [](const Stage& stage) { return !stage.session; };
  for (auto hole = std::ranges::find_if(stages_, is_hole); hole != stages_.end();
       hole = std::ranges::find_if(stages_, is_hole)) {
    const auto after = std::find_if_not(hole, stages_.end(), is_hole);
    hole->blocks.end = std::prev(after)->blocks.end;
    stages_.erase(hole + 1, after);
    std::vector<Stage> fresh = replace(*hole, recovery);
    fresh.front().log = std::move(hole->log);
    stages_.insert(stages_.erase(hole), std::make_move_iterator(fresh.begin()),
                   std::make_move_iterator(fresh.end()));
  }
}

std::vector<InferenceSession::Stage> InferenceSession::replace(const Stage& hole,
                                                               Recovery& recovery) {
  const Route route = recovery.find_route(request_for(hole.blocks), fastest_route);
  const Open open{.model = model_.digest,
                  .rows = options_.rows,
                  .reserve = options_.reserve,
                  .wait = std::min(recovery.time_left(), longest_wait_for_cache),
                  .salt = swarm_->salt()};
  std::vector<Stage> stages;
  stages.reserve(route.legs.size());
  for (const Leg& leg : route.legs) {
    stages.push_back({leg.blocks, ReplayLog(options_.rows),
                      std::make_unique<NodeSession>(swarm_, leg, open, inbox_)});
  }
  // Only the caller's own input is encoded, and alike each time. Any later boundary is what a node
  // handed on, already rounded, and a relay or a replay must not round it again.
  if (&hole == &stages_.front()) {
    stages.front().session->input_encoding = swarm_->options().compression;
  }
  for (const Stage& stage : stages) stage.session->await_open();
  recovery.while_computing([&] { replay(hole.log, stages); });
  note_arithmetic(route);
  return stages;
}

void InferenceSession::replay(const ReplayLog& log, std::span<Stage> stages) {
  const auto commit = [&](const std::vector<StepRow>& rows, std::span<const Tensor> boundaries) {
    for (std::size_t i = 1; i < stages.size(); ++i) stages[i].log.record({rows, boundaries[i]});
  };
  Pipeline(chain_of(stages), *inbox_, {.owner = swarm_->id(), .epoch = ++epoch_},
           swarm_->options().request_timeout)
      .run(log.history(), options_.chunk_tokens, commit);
}

void InferenceSession::note_arithmetic(const Route& route) {
  if (first_route_.empty()) {
    first_route_ = route.legs;
    return;
  }
  ++recoveries_;
  for (const Leg& leg : route.legs) {
    for (const Leg& first : first_route_) {
      if (!first.blocks.overlap(leg.blocks).empty()) exact_ &= gives_same_bits(first, leg);
    }
  }
}

RouteRequest InferenceSession::request_for(BlockRange blocks) const {
  RouteRequest request{
      .model = model_.digest,
      .blocks = blocks,
      .allow_mixed = swarm_->options().allow_mixed,
      .pages_per_block = CacheClaim{{0, 1}, options_.rows, options_.reserve}.pages()};
  for (const Leg& first : first_route_) {
    const BlockRange shared = first.blocks.overlap(blocks);
    for (int block = shared.begin; block < shared.end; ++block) {
      request.arithmetic.push_back(arithmetic_of(first, block));
    }
    request.weights = first.node.record.arithmetic.weights;
  }
  return request;
}

std::vector<NodeSession*> InferenceSession::chain_of(std::span<const Stage> stages) {
  std::vector<NodeSession*> chain;
  for (const Stage& stage : stages) chain.push_back(stage.session.get());
  return chain;
}

}  // namespace floret
