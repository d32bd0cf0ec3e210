#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/linear.h>

#include "runtime/remote/expert_mixture.hpp"
#include "runtime/remote/remote_expert.hpp"

// The swarm's experts as LibTorch modules, in the target floret_mixture. Tensors are on the CPU,
// with the samples first. A backward pass trains the experts that it reaches, on their nodes.
namespace floret {

using TorchTensors = std::vector<at::Tensor>;

/// One expert. It has no parameters here.
class RemoteExpertModule : public torch::nn::Module {
public:
  explicit RemoteExpertModule(RemoteExpert expert) : expert_(std::move(expert)) {}

  TorchTensors call(const TorchTensors& inputs);
  /// The first output for a single input.
  at::Tensor forward(const at::Tensor& input) { return call({input}).front(); }

private:
  RemoteExpert expert_;
};

/// What a mixture gives.
struct Mixed {
  TorchTensors outputs;
  /// [samples, k_best, dimensions]: the coordinates of each expert that answered, else -1.
  at::Tensor experts;
  /// From a RemoteSwitch alone. Add a small multiple of it to the loss.
  at::Tensor balancing_loss;
};

/// A linear gate scores each coordinate of a grid of experts, and each sample goes to its k_best.
/// Their outputs are weighted by the softmax of the scores of those that answered.
class RemoteMixture : public torch::nn::Module {
public:
  RemoteMixture(std::shared_ptr<ExpertDirectory> directory, std::int64_t in_features,
                MixtureOptions options);

  /// The gate sees the first input, [samples, ..., in_features], averaged over its middle
  /// dimensions. The experts get them all.
  virtual Mixed call(const TorchTensors& inputs);
  /// The first output for a single input.
  at::Tensor forward(const at::Tensor& input) { return call({input}).outputs.front(); }

protected:
  at::Tensor features_of(const TorchTensors& inputs) const;
  /// [samples, size] for each dimension.
  TorchTensors scores_of(const at::Tensor& features);
  /// Its outputs are still each expert's own: [samples, k_best, ...].
  Mixed consult(const TorchTensors& scores, const TorchTensors& inputs);

private:
  std::shared_ptr<ExpertMixture> experts_;  ///< Shared with backward passes that are yet to run.
  torch::nn::Linear gate_{nullptr};
};

struct SwitchOptions {
  /// In training, the gate's input is multiplied by uniform noise within 1 ± this.
  double jitter_eps = 0.01;
  /// How much of the running utilisation each training batch leaves.
  double utilization_alpha = 0.9;
  /// In training, the chance that a batch avoids a coordinate unless it has no other choice.
  double grid_dropout = 0;
};

/// The Switch Transformer's mixture. An expert's weight is the product of its coordinates'
/// probabilities, so the gate learns even with a k_best of 1. The first input is added to the first
/// output, so k_min may well be 0.
class RemoteSwitch : public RemoteMixture {
public:
  RemoteSwitch(std::shared_ptr<ExpertDirectory> directory, std::int64_t in_features,
               const MixtureOptions& options, SwitchOptions switch_options = {});

  Mixed call(const TorchTensors& inputs) override;

private:
  void update_utilization(const at::Tensor& experts);

  SwitchOptions options_;
  TorchTensors utilization_;  ///< For each dimension, its coordinates' shares of the answers.
};

}  // namespace floret
