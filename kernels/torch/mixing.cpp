#include "kernels/torch/mixing.hpp"

#include <algorithm>

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "kernels/ops/routing.hpp"
#include "kernels/torch/transfer.hpp"
#include "kernels/torch/weights.hpp"

namespace floret {
namespace {

bool adapts_an_expert(const TokenBatch& batch, const Mixture& mixture) {
  return std::ranges::any_of(batch.adapted, [&](const Adapted& tokens) {
    return std::ranges::any_of(mixture.experts, [&](const GatedMlp& expert) {
      return tokens.adapter->update_of(expert.gate_up) || tokens.adapter->update_of(expert.down);
    });
  });
}

/// An expert's output for each of the choices, which the host reads.
at::Tensor route_on_host(const at::Tensor& x, const at::Tensor& choices, const Mixture& mixture,
                         const TokenBatch& batch, const RunExpert& run) {
  const at::Tensor known = download(choices);
  const std::span chosen(known.const_data_ptr<std::int64_t>(), known.numel());
  std::vector<at::Tensor> outputs;
  std::vector<std::int64_t> rows(chosen.size());
  for (std::int64_t row = 0; const ExpertShare& share : share_out(mixture, chosen, batch)) {
    outputs.push_back(
        run(*share.expert, share.batch, x.index_select(0, upload(share.tokens, x.device()))));
    for (const std::int64_t choice : share.choices) rows[choice] = row++;
  }
  return at::cat(outputs).index_select(0, upload(rows, x.device()));
}

/// The same, without the host's knowing the choices. They are seated on benches of one length, each
/// for one expert. However the choices fall, a number of benches that is known ahead is enough.
at::Tensor route_on_device(const at::Tensor& x, const at::Tensor& choices, const Mixture& mixture,
                           const RunExpert& run) {
  const std::int64_t count = choices.size(0);
  const std::int64_t experts = std::ssize(mixture.experts);
  const std::int64_t length = divide_up(count, experts);
  const std::int64_t benches = (count + experts * (length - 1)) / length;

  const auto [sorted, order] = choices.sort();
  const at::Tensor sizes =
      at::zeros({experts}, choices.options()).index_add_(0, sorted, sorted.new_ones({count}));
  const at::Tensor spare = (-sizes).remainder(length);
  const at::Tensor seats =
      at::arange(count, choices.options()) + (spare.cumsum(0) - spare).index_select(0, sorted);
  // An empty bench goes to an expert that is read anyway.
  const at::Tensor owners =
      sorted.narrow(0, 0, 1).repeat({benches}).scatter_(0, seats.div(length, "floor"), sorted);
  const at::Tensor seated =
      at::zeros({benches * length, x.size(1)}, x.options())
          .index_copy_(0, seats, x.index_select(0, order.div(mixture.chosen, "floor")));

  const GatedMlp& any = mixture.experts.front();
  std::vector<at::Tensor> outputs;
  for (const at::Tensor& bench : seated.split(length)) {
    const at::Tensor owner = owners.narrow(0, std::ssize(outputs), 1);
    GatedMlp expert{.activation = any.activation};
    expert.gate_up = of_expert(any.gate_up, owner);
    expert.down = of_expert(any.down, owner);
    outputs.push_back(run(expert, {}, bench));
  }
  return at::cat(outputs).index_select(0, seats.scatter(0, order, seats));
}

}  // namespace

at::Tensor mix_experts(const at::Tensor& x, const at::Tensor& scores, const Mixture& mixture,
                       const TokenBatch& batch, const RunExpert& run) {
  auto [weights, choices] = scores.softmax(1).topk(mixture.chosen, 1);
  if (mixture.renormalises) weights = weights / weights.sum(1, true);
  const bool needs_host =
      !mixture.router.resident || at::GradMode::is_enabled() || adapts_an_expert(batch, mixture);
  const at::Tensor terms = needs_host ? route_on_host(x, choices.flatten(), mixture, batch, run)
                                      : route_on_device(x, choices.flatten(), mixture, run);
  return (terms.unflatten(0, weights.sizes()) * weights.unsqueeze(2)).sum(1);
}

}  // namespace floret
