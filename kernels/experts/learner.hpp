#pragma once

#include <algorithm>
#include <cmath>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/zeros.h>

#include "kernels/experts/module.hpp"
#include "runtime/training/schedule.hpp"

namespace floret {

/// A module's optimizer, with its clipping and its schedule.
class Learner {
public:
  /// What Adam remembers of one weight, by PyTorch's names. Empty until the weight has a gradient.
  using Moments = std::map<std::string, at::Tensor>;

  struct Parameter {
    std::string name;
    at::Tensor weight;
    Moments moments;

    Moments first_moments() const {
      return {{"exp_avg", at::zeros(weight.sizes())},
              {"exp_avg_sq", at::zeros(weight.sizes())},
              {"step", at::zeros({})}};
    }
  };

  Learner(const Module& module, ExpertOptions options) : options_(std::move(options)) {
    for (const auto& [name, weight] : module.weights) {
      if (options_.optimizer == Optimizer::none) weight.requires_grad_(false);
      const bool is_tied = std::ranges::any_of(
          parameters_, [&](const Parameter& other) { return other.weight.is_same(weight); });
      if (weight.requires_grad() && !is_tied) parameters_.push_back({name, weight});
    }
  }

  Optimizer optimizer() const { return options_.optimizer; }
  std::vector<Parameter>& parameters() { return parameters_; }

  /// Takes a contiguous gradient for each parameter, or an undefined one where it played no part,
  /// and their joint norm.
  void step(std::span<const at::Tensor> gradients, double norm, std::uint64_t steps_done) {
    const at::AutoGradMode recording(false);
    const double rate = rate_after(static_cast<std::int64_t>(steps_done));
    const double scale =
        options_.clip_grad_norm ? std::min(1.0, *options_.clip_grad_norm / (norm + 1e-6)) : 1;
    // Whatever may run out of memory comes before the first change.
    std::vector<std::pair<Parameter*, at::Tensor>> work;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (!gradients[i].defined()) continue;
      Parameter& parameter = parameters_[i];
      if (optimizer() == Optimizer::adam && parameter.moments.empty())
        parameter.moments = parameter.first_moments();
      // Not in place: autograd may give the same tensor to several weights and inputs.
      work.emplace_back(&parameter, scale < 1 ? gradients[i].mul(scale) : gradients[i]);
    }
    for (const auto& [parameter, gradient] : work) {
      if (optimizer() == Optimizer::sgd) {
        parameter->weight.add_(gradient, -rate);
        continue;
      }
      const Moments& moments = parameter->moments;
      at::_fused_adam_(parameter->weight, gradient, moments.at("exp_avg"), moments.at("exp_avg_sq"),
                       {}, moments.at("step").add_(1), rate, /*beta1=*/0.9, /*beta2=*/0.999,
                       /*weight_decay=*/0, /*eps=*/1e-8, /*amsgrad=*/false, /*maximize=*/false);
    }
  }

private:
  double rate_after(std::int64_t steps_done) const {
    const auto& total = options_.num_total_steps;
    if (total && steps_done >= std::max(*total, options_.num_warmup_steps)) return 0;
    const Schedule schedule{options_.lr.value_or(optimizer() == Optimizer::adam ? 1e-3 : 0.01),
                            total ? Decay::linear : Decay::constant, options_.num_warmup_steps,
                            total.value_or(0)};
    return schedule.rate(steps_done);
  }

  ExpertOptions options_;
  std::vector<Parameter> parameters_;
};

}  // namespace floret
