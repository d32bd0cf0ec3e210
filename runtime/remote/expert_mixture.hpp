#pragma once

#include "runtime/remote/expert_calls.hpp"

namespace floret {

struct MixtureOptions {
  /// The name "ffn" and the grid {32, 32} stand for ffn.[0:32].[0:32].
  std::string name;
  std::vector<int> grid;
  /// How many experts each sample is sent to, and how many of those must answer.
  int k_best = 1;
  int k_min = 1;
  /// No sample needs more than answered its forward pass.
  int backward_k_min = 1;
  std::optional<Duration> forward_timeout;
  std::optional<Duration> backward_timeout;
  /// What stragglers get once every sample has its minimum.
  std::optional<Duration> timeout_after_k_min;
};

/// The part of a mixture that needs no autograd: it sends each sample to its best experts, and
/// collects what comes back in time. For one thread at a time.
class ExpertMixture {
public:
  /// One expert's part of a batch.
  struct Share {
    ExpertHost host;
    std::vector<std::size_t> samples;
    /// Each is a sample × k_best + this expert's rank for it.
    std::vector<std::size_t> slots;
    Tensors inputs;
  };

  struct Pass {
    /// Int64 [samples, k_best, dimensions]: the coordinates of each expert that answered, else -1.
    Tensor experts;
    /// Each [samples, k_best, ...], with zeros where no expert answered.
    Tensors outputs;
    std::vector<Share> shares;
    ExpertSchema schema;
  };

  ExpertMixture(std::shared_ptr<ExpertDirectory> directory, MixtureOptions options);

  const MixtureOptions& options() const { return options_; }

  /// `scores` has a tensor [samples, size] for each dimension of the grid. If nodes that are gone
  /// or busy leave a sample short of k_min, it starts again, for up to the swarm's timeout.
  /// If broken experts do, it starts again without them.
  Pass forward(std::span<const Tensor> scores, const Tensors& inputs,
               const std::stop_token& stop = {});
  /// Trains the experts that answered, and sums their gradients for each float32 input. The
  /// gradients given are shaped like the pass's outputs.
  Tensors backward(const Pass& pass, const Tensors& output_gradients,
                   const std::stop_token& stop = {}) const;

private:
  /// What one forward call's tries have in common.
  struct Effort {
    std::stop_token stop;
    std::optional<Time> deadline;
    std::set<ExpertUid> broken;
  };

  std::vector<Share> choose(std::span<const Tensor> scores, const Tensors& inputs, Effort& effort);
  Pass try_forward(std::span<const Tensor> scores, const Tensors& inputs, Effort& effort);

  std::shared_ptr<ExpertDirectory> directory_;
  MixtureOptions options_;
  std::optional<ExpertSchema> schema_;  ///< Of the experts last chosen.
};

}  // namespace floret
