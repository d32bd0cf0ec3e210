#include "client/experts/remote_modules.hpp"

#include <limits>
#include <numeric>

#include <torch/csrc/autograd/custom_function.h>

#include "kernels/torch/bridge.hpp"

namespace floret {
namespace {

using torch::autograd::AutogradContext;

// Below any real score, and yet finite, so that a search may still fall back on it.
constexpr double dropout_penalty = 1e4;

Tensors to_plain(const TorchTensors& tensors) {
  Tensors plain;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || !tensor.is_cpu()) refuse("experts take tensors on the CPU");
    plain.push_back(from_torch(tensor));
  }
  return plain;
}

/// What the nodes have computed, and how to ask them for each float32 input's gradient.
struct RemoteResult : torch::CustomClassHolder {
  Tensors outputs;
  std::function<Tensors(const Tensors&)> backward;
};

struct JoinGraph : torch::autograd::Function<JoinGraph> {
  static TorchTensors forward(AutogradContext* context, const at::Tensor& /*anchor*/,
                              at::TensorList inputs,
                              const c10::intrusive_ptr<RemoteResult>& result) {
    context->save_for_backward(inputs.vec());
    context->saved_data["result"] = c10::IValue::make_capsule(result);
    TorchTensors outputs;
    for (const Tensor& output : result->outputs) outputs.push_back(to_torch(output));
    return outputs;
  }

  static TorchTensors backward(AutogradContext* context, const TorchTensors& output_gradients) {
    if (at::GradMode::is_enabled()) refuse("a remote expert has no second derivative");
    // This throws before anything is trained if an input has changed, or the graph is spent.
    const TorchTensors inputs = context->get_saved_variables();
    const auto result =
        c10::static_intrusive_pointer_cast<RemoteResult>(context->saved_data["result"].toCapsule());
    const Tensors gradients = result->backward(to_plain(output_gradients));
    TorchTensors all(inputs.size() + 2);
    for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
      if (inputs[i].scalar_type() == at::kFloat) all[i + 1] = to_torch(gradients.at(next++));
    }
    return all;
  }
};

TorchTensors join_graph(const TorchTensors& inputs, Tensors outputs,
                        std::function<Tensors(const Tensors&)> backward) {
  const auto result = c10::make_intrusive<RemoteResult>();
  result->outputs = std::move(outputs);
  result->backward = std::move(backward);
  // It stands for the experts' weights, which must learn even if no input needs a gradient.
  const at::Tensor anchor = at::empty({0}).set_requires_grad(true);
  return JoinGraph::apply(anchor, at::TensorList(inputs), result);
}

/// [samples, k_best]
at::Tensor answered(const at::Tensor& experts) { return experts.select(2, 0).ge(0); }

/// [samples, k_best, dimensions]: the value of each expert's coordinates.
at::Tensor pick(const TorchTensors& values, const at::Tensor& experts) {
  TorchTensors picked;
  for (std::int64_t d = 0; d < std::ssize(values); ++d)
    picked.push_back(values[d].gather(1, experts.select(2, d).clamp_min(0)));
  return at::stack(picked, 2);
}

// Those that did not answer have outputs of zero, so their weights are of no account.
void weigh(TorchTensors& outputs, const at::Tensor& weights) {
  for (at::Tensor& output : outputs) {
    Shape shape = weights.sizes().vec();
    shape.resize(output.dim(), 1);
    output = (output * weights.reshape(shape)).sum(1);
  }
}

}  // namespace

TorchTensors RemoteExpertModule::call(const TorchTensors& inputs) {
  RemoteExpert::Pass pass = expert_.forward(to_plain(inputs));
  Tensors outputs = std::exchange(pass.outputs, {});
  return join_graph(inputs, std::move(outputs),
                    [expert = expert_, pass = std::move(pass)](const Tensors& gradients) {
                      return expert.backward(pass, gradients);
                    });
}

RemoteMixture::RemoteMixture(std::shared_ptr<ExpertDirectory> directory, std::int64_t in_features,
                             MixtureOptions options)
    : experts_(std::make_shared<ExpertMixture>(std::move(directory), std::move(options))) {
  if (in_features < 1) refuse("in_features must be at least 1, not {}", in_features);
  const std::vector<int>& grid = experts_->options().grid;
  gate_ = register_module("gate",
                          torch::nn::Linear(in_features, std::reduce(grid.begin(), grid.end())));
}

at::Tensor RemoteMixture::features_of(const TorchTensors& inputs) const {
  const std::int64_t features = gate_->options.in_features();
  if (inputs.empty() || inputs[0].dim() < 2 || inputs[0].size(-1) != features ||
      inputs[0].numel() == 0 || inputs[0].scalar_type() != at::kFloat) {
    refuse("a mixture's first input must be float32 [samples, ..., {}], not {}", features,
           inputs.empty() ? "missing" : to_string(inputs[0].sizes().vec()));
  }
  return inputs[0].reshape({inputs[0].size(0), -1, features}).mean(1);
}

TorchTensors RemoteMixture::scores_of(const at::Tensor& features) {
  const std::vector<int>& grid = experts_->options().grid;
  return gate_(features).split_with_sizes(Shape(grid.begin(), grid.end()), 1);
}

Mixed RemoteMixture::consult(const TorchTensors& scores, const TorchTensors& inputs) {
  const auto pass =
      std::make_shared<ExpertMixture::Pass>(experts_->forward(to_plain(scores), to_plain(inputs)));
  const auto backward = [experts = experts_, pass](const Tensors& gradients) {
    return experts->backward(*pass, gradients);
  };
  return {join_graph(inputs, pass->outputs, backward), to_torch(pass->experts)};
}

Mixed RemoteMixture::call(const TorchTensors& inputs) {
  const TorchTensors scores = scores_of(features_of(inputs));
  Mixed mixed = consult(scores, inputs);
  // Not -infinity, which would give NaN for a sample that has no expert.
  const at::Tensor logits =
      pick(scores, mixed.experts)
          .sum(2)
          .masked_fill(answered(mixed.experts).logical_not(), std::numeric_limits<float>::lowest());
  weigh(mixed.outputs, logits.softmax(1));
  return mixed;
}

RemoteSwitch::RemoteSwitch(std::shared_ptr<ExpertDirectory> directory, std::int64_t in_features,
                           const MixtureOptions& options, SwitchOptions switch_options)
    : RemoteMixture(std::move(directory), in_features, options), options_(switch_options) {
  for (const double share :
       {options_.jitter_eps, options_.utilization_alpha, options_.grid_dropout}) {
    const bool is_share = share >= 0 && share <= 1;
    if (!is_share)
      refuse("jitter_eps, utilization_alpha and grid_dropout are from 0 to 1, not {}", share);
  }
  for (const int size : options.grid) {
    utilization_.push_back(register_buffer(fmt::format("utilization_{}", utilization_.size()),
                                           at::full({size}, 1.0 / size)));
  }
}

Mixed RemoteSwitch::call(const TorchTensors& inputs) {
  at::Tensor features = features_of(inputs);
  if (is_training()) {
    const double eps = options_.jitter_eps;
    features = features * at::empty_like(features).uniform_(1 - eps, 1 + eps);
  }
  TorchTensors scores = scores_of(features);
  TorchTensors probabilities;
  for (at::Tensor& each : scores) {
    probabilities.push_back(each.softmax(1));
    if (is_training())
      each = each.detach() - dropout_penalty * at::rand({each.size(1)}).lt(options_.grid_dropout);
  }

  Mixed mixed = consult(scores, inputs);
  weigh(mixed.outputs, pick(probabilities, mixed.experts).prod(2));
  if (mixed.outputs[0].sizes() != inputs[0].sizes()) {
    refuse("a Switch layer adds its input {} to its experts' output, which is {}",
           to_string(inputs[0].sizes().vec()), to_string(mixed.outputs[0].sizes().vec()));
  }
  mixed.outputs[0] = mixed.outputs[0] + inputs[0];

  if (is_training()) update_utilization(mixed.experts);
  mixed.balancing_loss = at::zeros({});
  for (std::size_t d = 0; d < probabilities.size(); ++d) {
    // The product is a copy, so a later batch may update the buffer before this one's backward.
    const at::Tensor load = utilization_[d] * utilization_[d].size(0);
    mixed.balancing_loss = mixed.balancing_loss + probabilities[d].mean(0).dot(load);
  }
  return mixed;
}

void RemoteSwitch::update_utilization(const at::Tensor& experts) {
  const at::Tensor answers = experts.index({answered(experts)});
  if (answers.size(0) == 0) return;
  for (std::int64_t d = 0; d < std::ssize(utilization_); ++d) {
    const at::Tensor counts = answers.select(1, d).bincount({}, utilization_[d].size(0));
    utilization_[d].lerp_(counts / answers.size(0), 1 - options_.utilization_alpha);
  }
}

}  // namespace floret
