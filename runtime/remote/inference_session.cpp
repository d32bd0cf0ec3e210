#include "runtime/remote/inference_session.hpp"

#include <algorithm>

#include "runtime/cache/cache_ledger.hpp"
#include "runtime/cache/prefix_key.hpp"
#include "runtime/scheduling/task.hpp"
#include "runtime/serving/checks.hpp"
#include "runtime/serving/step_order.hpp"
#include "runtime/transport/stoppable.hpp"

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
  Recovery recovery(*swarm_, model_, options_.stop);
  for (;;) {
    check_not_stopped(options_.stop);
    try {
      fill_holes(recovery);
      recovery.while_computing([&] { attempt(recovery); });
      return;
    } catch (const NodeError& error) {
      for (Stage& stage : stages_) {
        if (stage.session && stage.session->node() == error.node()) vacate(stage);
      }
      check_not_stopped(options_.stop);
      recovery.survive(error);
    }
  }
}

InferenceSession::InferenceSession(std::shared_ptr<Swarm> swarm, ModelCard model, BlockRange blocks,
                                   SessionOptions options, RemoteAdapter adapter)
    : swarm_(std::move(swarm)),
      model_(std::move(model)),
      options_(std::move(options)),
      adapter_(std::move(adapter)),
      inbox_(std::make_shared<Inbox>(sizeof(float) * model_.hidden_size * options_.chunk_tokens)) {
  check_row_count(options_.rows);
  check_context(options_.reserve, model_);
  if (options_.chunk_tokens < 1) refuse("a chunk cannot have {} tokens", options_.chunk_tokens);
  lengths_.resize(options_.rows);
  stages_.push_back({blocks, ReplayLog(options_.rows)});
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
  check_nothing_sent("step");
  send(counts, hidden);
  return receive();
}

void InferenceSession::send(std::span<const int> counts, const Tensor& hidden) {
  if (counts.size() != lengths_.size()) {
    refuse("the session has {} rows, not {}", lengths_.size(), counts.size());
  }
  if (sent_.size() == max_steps_ahead) refuse("{} steps are on their way already", sent_.size());
  // The log keeps this, and the caller may reuse its own.
  RaggedInput input{.hidden = hidden.clone()};
  std::vector<int> lengths = sent_.empty() ? lengths_ : sent_.back().lengths_after;
  for (int row = 0; row < options_.rows; ++row) {
    if (counts[row] != 0) input.rows.push_back({row, lengths[row], counts[row]});
  }
  check_hidden(hidden, check_rows(input.rows, lengths, model_), model_);
  if (!is_finite(hidden)) refuse("the input is not finite");

  for (const StepRow& row : input.rows) lengths[row.row] += row.count;
  // A node that takes over must have room for all that the rows have grown to.
  options_.reserve = std::max(options_.reserve, std::ranges::max(lengths));
  leave_departing_nodes();
  if (!pipeline_ && std::ranges::none_of(stages_, &Stage::is_hole)) start_pipeline();
  if (pipeline_) pipeline_->push(input);
  const bool is_decode = !input.empty() && input.rows.front().position > 0 && is_short(input.rows);
  sent_.push_back({std::move(input), std::move(lengths), is_decode});
}

Tensor InferenceSession::receive() {
  if (sent_.empty()) refuse("there is no step to receive");
  try {
    if (!sent_.front().rest.empty()) persevere([&](Recovery& effort) { finish_oldest(effort); });
  } catch (const Error&) {
    forget_sent();
    throw;
  }
  Sent done = std::move(sent_.front());
  sent_.pop_front();
  if (sent_.empty()) pipeline_.reset();
  lengths_ = std::move(done.lengths_after);
  return done.outputs.empty() ? done.rest.hidden : Tensor::concatenate(done.outputs);
}

void InferenceSession::check_nothing_sent(std::string_view action) const {
  if (!sent_.empty()) refuse("cannot {} until the steps that were sent are received", action);
}

// Positions are absolute, so a node that had already run a chunk just runs it again.
void InferenceSession::start_pipeline() {
  const Step first{.owner = swarm_->id(),
                   .epoch = ++epoch_,
                   .reorder = pending_reorder_,
                   .reorder_number = reorders_};
  pipeline_ = std::make_unique<Pipeline>(chain_of(stages_), *inbox_, first, options_.chunk_tokens,
                                         swarm_->options().request_timeout);
  for (const Sent& step : sent_) pipeline_->push(step.rest);
}

void InferenceSession::finish_oldest(Recovery& recovery) {
  if (!pipeline_) start_pipeline();
  for (Sent& oldest = sent_.front(); !oldest.rest.empty(); recovery.note_progress()) {
    const auto [rows, boundaries, took, round, reused] = pipeline_->pop(options_.stop);
    recent_steps_.note(took, round, oldest.is_decode);
    if (rows.front().row == 0) reused_tokens_ += reused;
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      if (!pending_reorder_.empty()) stages_[i].log.reorder(pending_reorder_);
      stages_[i].log.record({rows, boundaries[i]});
    }
    pending_reorder_.clear();
    oldest.outputs.push_back(boundaries.back());
    oldest.rest.take(static_cast<int>(boundaries.back().size(0)));
  }
}

// The nodes need not be told: the next step's epoch ends these.
void InferenceSession::forget_sent() {
  // Some nodes may have reordered their rows and others not, so all must start afresh.
  if (!sent_.empty() && !pending_reorder_.empty()) {
    for (Stage& stage : stages_) vacate(stage);
  }
  sent_.clear();
  pipeline_.reset();
}

void InferenceSession::vacate(Stage& stage) {
  pipeline_.reset();
  stage.session.reset();
  recent_steps_ = {};
}

void InferenceSession::rewind(int position) {
  if (position < 0 || position > std::ranges::min(lengths_)) {
    refuse("cannot rewind to position {}: a row holds {} tokens", position,
           std::ranges::min(lengths_));
  }
  forget_sent();
  std::ranges::fill(lengths_, position);
}

void InferenceSession::rewind(int row, int position) {
  if (row < 0 || row >= options_.rows || position < 0 || position > lengths_[row]) {
    refuse("cannot rewind row {} to position {}", row, position);
  }
  forget_sent();
  lengths_[row] = position;
}

void InferenceSession::reorder(std::span<const int> sources) {
  check_nothing_sent("reorder");
  check_reorder(sources, lengths_.size());
  lengths_ = permuted(lengths_, sources);
  pending_reorder_ = pending_reorder_.empty() ? std::vector(sources.begin(), sources.end())
                                              : permuted(pending_reorder_, sources);
  ++reorders_;
}

int InferenceSession::position(int row) const {
  return (sent_.empty() ? lengths_ : sent_.back().lengths_after).at(row);
}

std::vector<Leg> InferenceSession::route() const {
  std::vector<Leg> legs;
  for (const Stage& stage : stages_) {
    if (stage.session) legs.push_back(stage.session->leg());
  }
  return legs;
}

StepTimes InferenceSession::step_times() const {
  StepTimes times = recent_steps_.mean();
  times.nodes.resize(stages_.size() - std::ranges::count_if(stages_, &Stage::is_hole));
  return times;
}

// The way from one node to the next is taken to be as long as the client's own to that one.
Duration InferenceSession::travel_time() const {
  Duration total{};
  Duration one_way{};
  for (const Stage& stage : stages_) {
    if (stage.session) one_way = swarm_->round_trip(stage.session->node()).value_or(0s) / 2;
    total += one_way;
  }
  return total + one_way;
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
    vacate(stage);
  }
}

void InferenceSession::fill_holes(Recovery& recovery) {
  const auto is_hole = std::mem_fn(&Stage::is_hole);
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
  recovery.while_computing([&] {
    for (const Leg& leg : route.legs) adapter_.deliver(*swarm_, model_, leg, options_.stop);
  });
  Open open{.model = model_.digest,
            .rows = options_.rows,
            .reserve = options_.reserve,
            .wait = std::min(recovery.time_left(), longest_wait_for_cache),
            .salt = extend_key(swarm_->salt(), options_.scope)};
  std::vector<Stage> stages;
  stages.reserve(route.legs.size());
  for (const Leg& leg : route.legs) {
    open.adapter = adapter_.choice(leg.blocks);
    stages.push_back({leg.blocks, ReplayLog(options_.rows),
                      std::make_unique<NodeSession>(swarm_, leg, open, inbox_)});
  }
  // Only the caller's own input is encoded, and alike each time. Any later boundary is what a node
  // handed on, already rounded, and a relay or a replay must not round it again.
  if (&hole == &stages_.front()) {
    stages.front().session->input_encoding = swarm_->options().compression;
  }
  for (const Stage& stage : stages) stage.session->await_open(options_.stop);
  recovery.while_computing([&] { replay(hole.log, stages); });
  note_arithmetic(route);
  return stages;
}

void InferenceSession::replay(const ReplayLog& log, std::span<Stage> stages) {
  Pipeline pipeline(chain_of(stages), *inbox_, {.owner = swarm_->id(), .epoch = ++epoch_},
                    options_.chunk_tokens, swarm_->options().request_timeout);
  pipeline.push(log.history());
  while (!pipeline.empty()) {
    const Pipeline::Passed passed = pipeline.pop(options_.stop);
    for (std::size_t i = 1; i < stages.size(); ++i) {
      stages[i].log.record({passed.rows, passed.boundaries[i]});
    }
  }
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
      .pages_per_block = CacheClaim{{0, 1}, options_.rows, options_.reserve}.pages(),
      .adapter = adapter_.preloaded()};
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
