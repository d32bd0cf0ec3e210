#include "client/swarm_objective.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>

#include "client/micro_batch.hpp"
#include "runtime/base/priority.hpp"
#include "runtime/training/dataset.hpp"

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

  Answer take() {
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

SwarmObjective::SwarmObjective(LanguageModel& model, int micro_batch_tokens)
    : model_(model), micro_batch_tokens_(micro_batch_tokens) {
  if (micro_batch_tokens < 1) refuse("a micro-batch cannot have {} tokens", micro_batch_tokens);
}

SwarmObjective::~SwarmObjective() = default;

SwarmObjective::Local& SwarmObjective::local() {
  if (local_) return *local_;
  const std::vector<Leg> route = model_.blocks().fastest_legs();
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
  blocks.set_pass_options({local().route_weights, static_cast<int>(at_once), std::move(stop)});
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

double SwarmObjective::loss(const Adapter& adapter, std::span<const Example> examples) {
  const double targets = targets_of(examples);
  const auto batches = MicroBatch::cut(examples, adapter.ends.prompt(), micro_batch_tokens_);
  auto& [weights, ends, engine] = local();
  const std::size_t at_once = window();
  std::stop_source stop;
  const RemoteBlocks blocks = blocks_with(adapter, at_once, stop.get_token());

  double total = 0;
  InFlight<Tensor> going(stop);
  for (std::size_t begun = 0, done = 0; done < batches.size(); ++done) {
    for (; begun < std::min(done + at_once, batches.size()); ++begun) {
      const MicroBatch& batch = batches[begun];
      going.begin([&, input = batch.embed(engine, *ends)] {
        return blocks.forward(batch.lengths(), input);
      });
    }
    total += batches[done].loss(engine, *ends, going.take());
  }
  return total / targets;
}

Objective::Slope SwarmObjective::slope(const Adapter& adapter, std::span<const Example> examples) {
  const double targets = targets_of(examples);
  const auto batches = MicroBatch::cut(examples, adapter.ends.prompt(), micro_batch_tokens_);
  auto& [weights, ends, engine] = local();
  const std::size_t at_once = window();
  std::stop_source stop;
  const RemoteBlocks blocks = blocks_with(adapter, at_once, stop.get_token());

  Slope slope{.gradient = adapter.zeros()};
  InFlight<Trace> going(stop);
  InFlight<Gradients> returning(stop);
  for (std::size_t begun = 0, turned = 0, done = 0; done < batches.size();) {
    for (; begun < std::min(done + at_once, batches.size()); ++begun) {
      const MicroBatch& batch = batches[begun];
      going.begin(
          [&, input = batch.embed(engine, *ends)] { return blocks.trace(batch.lengths(), input); });
    }
    if (going.empty() || returning.has_answer()) {
      const Gradients found = returning.take();
      for (const auto& [block, values] : found.adapter)
        slope.gradient.blocks[block].values().add(values);
      batches[done++].add_prompt_gradient(engine, *ends, found.input, slope.gradient.ends.prompt());
      continue;
    }
    const Trace trace = going.take();
    const Tensor gradient = Tensor::zeros(trace.output.shape());
    slope.loss += batches[turned++].loss(engine, *ends, trace.output,
                                         static_cast<float>(1 / targets), gradient) /
                  targets;
    if (!std::isfinite(slope.loss)) break;
    returning.begin([&blocks, trace, gradient] { return blocks.backward(trace, gradient); });
  }
  return slope;
}

void SwarmObjective::check_longest_row(int tokens) {
  const ModelCard& card = model_.card();
  const RouteRequest request{card.digest,
                             {0, card.num_blocks},
                             local().route_weights,
                             model_.swarm()->options().allow_mixed};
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
