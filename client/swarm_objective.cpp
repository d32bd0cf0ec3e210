#include "client/swarm_objective.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>

#include "client/micro_batch.hpp"
#include "runtime/base/priority.hpp"
#include "runtime/training/dataset.hpp"
#include "runtime/transport/stoppable.hpp"

namespace floret {
namespace {

/// Remote passes that are under way, and are taken in the order in which they began.
template <class Answer>
class InFlight {
public:
  /// Passes that are left unfinished are told to stop waiting for nodes.
  explicit InFlight(std::stop_source& stop) : stop_(stop) {}
  InFlight(const InFlight&) = delete;
  InFlight& operator=(const InFlight&) = delete;
  ~InFlight() { stop_.request_stop(); }

  template <class Call>
  void begin(Call call) {
    calls_.push_back(std::async(std::launch::async, std::move(call)));
  }

  bool empty() const { return calls_.empty(); }
  bool has_answer() const {
    return !empty() && calls_.front().wait_for(Duration::zero()) == std::future_status::ready;
  }

  /// Calls `meanwhile` now and then, which may throw.
  template <class Meanwhile>
  Answer take(Meanwhile meanwhile) {
    while (calls_.front().wait_for(stop_check_period) != std::future_status::ready) meanwhile();
    std::future<Answer> oldest = std::move(calls_.front());
    calls_.pop_front();
    return oldest.get();
  }

private:
  std::stop_source& stop_;
  std::deque<std::future<Answer>> calls_;
};

double targets_of(std::span<const Example> examples) {
  if (examples.empty()) refuse("a loss needs at least one example");
  return static_cast<double>(count_targets(examples));
}

}  // namespace

struct SwarmObjective::Local {
  std::string route_weights;
  std::shared_ptr<const Ends> ends;
  Engine engine;
};

/// One call's micro-batches, and what they go through.
struct SwarmObjective::Round {
  Round(SwarmObjective& objective, const Adapter& adapter, std::span<const Example> examples)
      : targets(targets_of(examples)),
        batches(MicroBatch::cut(examples, adapter.ends.prompt(), objective.micro_batch_tokens_)),
        engine(objective.local().engine),
        ends(*objective.local().ends),
        at_once(objective.window()),
        blocks(objective.blocks_with(adapter, at_once, stop.get_token())) {}

  /// Begins `pass(lengths, input)` for as many more as the window has room for.
  template <class Answer, class Pass>
  void send_on(InFlight<Answer>& going, std::size_t done, Pass pass) {
    for (; begun < std::min(done + at_once, batches.size()); ++begun) {
      const MicroBatch& batch = batches[begun];
      going.begin([&batch, pass, input = batch.embed(engine, ends)] {
        return pass(batch.lengths(), input);
      });
    }
  }

  double targets;
  std::vector<MicroBatch> batches;
  Engine& engine;
  const Ends& ends;
  std::size_t at_once;
  std::stop_source stop;
  RemoteBlocks blocks;
  std::size_t begun = 0;
};

SwarmObjective::SwarmObjective(LanguageModel& model, int micro_batch_tokens,
                               ObjectiveOptions options)
    : model_(model), micro_batch_tokens_(micro_batch_tokens), options_(std::move(options)) {
  if (micro_batch_tokens < 1) refuse("a micro-batch cannot have {} tokens", micro_batch_tokens);
}

SwarmObjective::~SwarmObjective() = default;

SwarmObjective::Local& SwarmObjective::local() {
  if (local_) return *local_;
  RemoteBlocks blocks = model_.blocks();
  blocks.set_pass_options({options_.weights});
  const std::vector<Leg> route = blocks.fastest_legs(options_.stop_waiting);
  const Model model = model_.local_model(route);
  auto ends = model.load_ends();
  // Only now, so that the threads that keep the connections alive are not held back too.
  work_in_background();
  local_ = std::make_unique<Local>(route.back().node.record.arithmetic.weights, std::move(ends),
                                   Engine(model, 0));
  return *local_;
}

RemoteBlocks SwarmObjective::blocks_with(const Adapter& adapter, std::size_t at_once,
                                         std::stop_token stop) {
  if (!adapter.ends.layout().low_ranks.empty()) {
    refuse("training adapts only the blocks, but the adapter also has {}",
           adapter.ends.layout().low_ranks.front().layer);
  }
  const ModelCard& card = model_.card();
  RemoteBlocks blocks(model_.swarm(), card, {0, card.num_blocks},
                      RemoteAdapter(adapter.blocks, lineage_));
  blocks.set_pass_options({weights(), static_cast<int>(at_once), std::move(stop)});
  return blocks;
}

/// How many micro-batches are under way at once: enough for each node, and this client, to have
/// one in hand and one waiting.
std::size_t SwarmObjective::window() {
  constexpr std::size_t most = 32;
  const std::size_t nodes = std::ranges::count_if(model_.swarm()->peers(), [&](const Peer& peer) {
    return peer.info.record.serves(model_.card().digest);
  });
  return std::min(2 * (nodes + 1), most);
}

RouteRequest SwarmObjective::whole_route() {
  const ModelCard& card = model_.card();
  return {card.digest, {0, card.num_blocks}, weights(), model_.swarm()->options().allow_mixed};
}

void SwarmObjective::check_worth_waiting() {
  if (!options_.stop_waiting.stop_requested()) return;
  if (!fastest_route(model_.swarm()->peers(), whole_route())) {
    fail(Fault::gone, "interrupted while some blocks have no node");
  }
}

double SwarmObjective::loss(const Adapter& adapter, std::span<const Example> examples) {
  Round round(*this, adapter, examples);
  const auto check = [this] { check_worth_waiting(); };
  const auto forward = [&](std::span<const int> lengths, const Tensor& input) {
    return round.blocks.forward(lengths, input);
  };

  double total = 0;
  InFlight<Tensor> going(round.stop);
  for (std::size_t done = 0; done < round.batches.size(); ++done) {
    round.send_on(going, done, forward);
    total += round.batches[done].loss(round.engine, round.ends, going.take(check));
  }
  return total / round.targets;
}

Objective::Slope SwarmObjective::slope(const Adapter& adapter, std::span<const Example> examples) {
  Round round(*this, adapter, examples);
  const auto check = [this] { check_worth_waiting(); };

  Slope slope{.gradient = adapter.zeros()};
  InFlight<Trace> going(round.stop);
  InFlight<Gradients> returning(round.stop);
  for (std::size_t turned = 0, done = 0; done < round.batches.size();) {
    round.send_on(going, done, std::bind_front(&RemoteBlocks::trace, &round.blocks));
    if (going.empty() || returning.has_answer()) {
      const Gradients found = returning.take(check);
      for (const auto& [block, values] : found.adapter)
        slope.gradient.blocks[block].values().add(values);
      round.batches[done++].add_prompt_gradient(round.engine, round.ends, found.input,
                                                slope.gradient.ends.prompt());
      continue;
    }
    const Trace trace = going.take(check);
    const Tensor gradient = Tensor::zeros(trace.output.shape());
    const double sum = round.batches[turned++].loss(
        round.engine, round.ends, trace.output, static_cast<float>(1 / round.targets), gradient);
    slope.loss += sum / round.targets;
    if (!std::isfinite(slope.loss)) break;
    returning.begin([&round, trace, gradient] { return round.blocks.backward(trace, gradient); });
  }
  return slope;
}

std::string SwarmObjective::weights() { return local().route_weights; }

void SwarmObjective::check_longest_row(int tokens) {
  const RouteRequest request = whole_route();
  const auto has_route = [&](std::span<const Peer> peers) {
    std::vector<Peer> able(peers.begin(), peers.end());
    std::erase_if(able, [&](const Peer& peer) { return peer.info.max_batch_size < tokens; });
    return fastest_route(able, request).has_value();
  };
  if (has_route(model_.swarm()->peers())) return;
  // Nodes that are merely missing are waited for later.
  const std::vector<Peer> peers = model_.swarm()->survey(has_route);
  if (!has_route(peers) && fastest_route(peers, request)) {
    refuse(
        "the longest example takes {} positions, which is more than the nodes' max_batch_size; "
        "raise that, or lower --max-length",
        tokens);
  }
}

Tensor SwarmObjective::embeddings(std::span<const TokenId> ids) {
  return local().engine.look_up(*local().ends, ids);
}

}  // namespace floret
