#pragma once

#include "client/language_model.hpp"
#include "runtime/training/objective.hpp"

namespace floret {

struct ObjectiveOptions {
  /// The nodes' weight type. Without one, it is that of the fastest route at the first call.
  std::optional<std::string> weights;
  /// Once it is stopped, a call fails as `gone` rather than wait for blocks that no node serves.
  std::stop_token stop_waiting;
};

/// A model's loss, with its blocks in a swarm. Examples go in micro-batches, which overlap across
/// the nodes and spread over replicas, and whose sums are taken in a fixed order.
///
/// The first call connects and loads the ends. From then on the calling thread works in the
/// background, so that whoever runs inference on this machine goes first.
class SwarmObjective final : public Objective {
public:
  /// A micro-batch has whole examples: up to so many tokens, or one that is longer.
  SwarmObjective(LanguageModel& model, int micro_batch_tokens, ObjectiveOptions options = {});
  ~SwarmObjective() override;

  double loss(const Adapter& adapter, std::span<const Example> examples) override;
  Slope slope(const Adapter& adapter, std::span<const Example> examples) override;
  Tensor embeddings(std::span<const TokenId> ids) override;
  /// Refuses a row of so many tokens, a prompt included, if some block has no node that takes it.
  void check_longest_row(int tokens);
  /// The weight type that its routes keep to.
  std::string weights();

private:
  struct Local;
  struct Round;

  Local& local();
  RemoteBlocks blocks_with(const Adapter& adapter, std::size_t at_once, std::stop_token stop);
  std::size_t window();
  RouteRequest whole_route();
  void check_worth_waiting();

  LanguageModel& model_;
  int micro_batch_tokens_;
  ObjectiveOptions options_;
  std::uint64_t lineage_ = random_id();
  std::unique_ptr<Local> local_;
};

}  // namespace floret
