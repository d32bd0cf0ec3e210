#include "kernels/experts/expert.hpp"

#include <atomic>
#include <mutex>

#include <torch/csrc/autograd/autograd.h>

#include "kernels/experts/learner.hpp"
#include "runtime/base/hasher.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

constexpr std::string_view moments_prefix = "optimizer/";

std::string moment_name(const Learner::Parameter& parameter, std::string_view moment) {
  return fmt::format("{}{}/{}", moments_prefix, parameter.name, moment);
}

/// Refuses gradients so large that their squares overflow, too: they would ruin Adam's moments.
double finite_norm(std::span<const at::Tensor> gradients, std::string_view whose) {
  double squares = 0;
  for (const at::Tensor& gradient : gradients) {
    if (gradient.defined()) squares += gradient.flatten().dot(gradient.flatten()).item<double>();
  }
  if (!std::isfinite(squares))
    refuse("the gradient of the expert's {} is not finite, so it has not learnt from it", whose);
  return std::sqrt(squares);
}

/// Contiguous, or undefined for a leaf that played no part.
TorchTensors gradients_of(const TorchTensors& leaves, const TorchTensors& outputs,
                          const TorchTensors& output_gradients) try {
  TorchTensors roots;
  TorchTensors seeds;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) continue;
    roots.push_back(outputs[i]);
    seeds.push_back(output_gradients[i]);
  }
  if (roots.empty() || leaves.empty()) return TorchTensors(leaves.size());
  TorchTensors gradients = torch::autograd::grad(roots, leaves, seeds, /*retain_graph=*/false,
                                                 /*create_graph=*/false, /*allow_unused=*/true);
  for (at::Tensor& gradient : gradients) {
    if (gradient.defined())
      gradient = (gradient.is_sparse() ? gradient.to_dense() : gradient).contiguous();
  }
  return gradients;
} catch (const c10::Error& error) {
  refuse("the module's backward pass failed: {}", printable(error.what_without_backtrace(), 300));
}

/// Views what a state holds in the place of `like`.
at::Tensor saved_as(const ExpertState& state, const std::string& name, const at::Tensor& like) {
  const auto found = state.tensors.find(name);
  if (found == state.tensors.end()) refuse("it is another kind of expert's: it has no '{}'", name);
  const Tensor& saved = found->second;
  const DType dtype = from_torch(like.scalar_type());
  if (saved.dtype() != dtype || saved.shape() != like.sizes().vec()) {
    refuse("it is another kind of expert's: its '{}' is {} {}, not {} {}", name,
           name_of(saved.dtype()), to_string(saved.shape()), name_of(dtype),
           to_string(like.sizes().vec()));
  }
  return to_torch(saved);
}

class TorchExpert final : public Expert {
public:
  TorchExpert(Module module, ExpertSchema schema, const ExpertOptions& options)
      : module_(std::move(module)), schema_(std::move(schema)), learner_(module_, options) {}

  Tensors forward(std::span<const Tensor> inputs, int threads) override {
    check_tensors(inputs, schema_.inputs);
    const std::lock_guard turn(mutex_);
    use_threads(threads);
    const at::AutoGradMode recording(false);
    Tensors outputs;
    for (const at::Tensor& output : run(views_of(inputs))) outputs.push_back(from_torch(output));
    return outputs;
  }

  Tensors backward(std::span<const Tensor> tensors, int threads) override {
    check_tensors(tensors, schema_.backward_inputs());
    const std::lock_guard turn(mutex_);
    use_threads(threads);
    const at::AutoGradMode recording(true);
    const TorchTensors inputs = views_of(tensors.first(schema_.inputs.size()));
    const TorchTensors output_gradients = views_of(tensors.subspan(inputs.size()));
    finite_norm(output_gradients, "outputs");

    TorchTensors leaves;
    for (const at::Tensor& input : inputs) {
      if (input.is_floating_point()) leaves.push_back(input.requires_grad_());
    }
    const std::size_t floats = leaves.size();
    for (const auto& parameter : learner_.parameters()) leaves.push_back(parameter.weight);
    const TorchTensors gradients = gradients_of(leaves, run(inputs), output_gradients);
    const auto of_weights = std::span(gradients).subspan(floats);
    finite_norm(std::span(gradients).first(floats), "inputs");
    const double norm = finite_norm(of_weights, "weights");

    Tensors results;
    for (std::size_t i = 0; i < floats; ++i)
      results.push_back(
          from_torch(gradients[i].defined() ? gradients[i] : at::zeros(leaves[i].sizes())));
    if (learner_.optimizer() != Optimizer::none) {
      learner_.step(of_weights, norm, updates_);
      ++updates_;
    }
    return results;
  }

  std::uint64_t updates() const override { return updates_; }

  ExpertState state() override {
    const std::lock_guard turn(mutex_);
    ExpertState state{updates_};
    for (const auto& [name, weight] : module_.weights)
      state.tensors[name] = from_torch(weight).clone();
    for (const auto& parameter : learner_.parameters()) {
      for (const auto& [name, moment] : parameter.moments)
        state.tensors[moment_name(parameter, name)] = from_torch(moment).clone();
    }
    return state;
  }

  /// The optimizer may have changed since: Adam starts afresh without moments, and others need
  /// none.
  void restore(const ExpertState& state) override {
    const std::lock_guard turn(mutex_);
    const at::AutoGradMode recording(false);
    for (const auto& [name, weight] : module_.weights) saved_as(state, name, weight);
    for (const auto& [name, tensor] : state.tensors) {
      if (!name.starts_with(moments_prefix) && !module_.weights.contains(name))
        refuse("it is another kind of expert's: this one has no '{}'", printable(name, 100));
    }
    std::vector<Learner::Parameter> parameters = learner_.parameters();
    for (auto& parameter : parameters) {
      const bool has_moments = learner_.optimizer() == Optimizer::adam &&
                               state.tensors.contains(moment_name(parameter, "step"));
      parameter.moments = has_moments ? parameter.first_moments() : Learner::Moments();
      for (const auto& [name, moment] : parameter.moments)
        moment.copy_(saved_as(state, moment_name(parameter, name), moment));
    }
    learner_.parameters() = std::move(parameters);
    for (const auto& [name, weight] : module_.weights) weight.copy_(saved_as(state, name, weight));
    updates_ = state.updates;
  }

private:
  static TorchTensors views_of(std::span<const Tensor> tensors) {
    TorchTensors views;
    for (const Tensor& tensor : tensors) views.push_back(to_torch(tensor));
    return views;
  }

  /// A custom module's sizes may turn out to depend on its inputs' values.
  TorchTensors run(const TorchTensors& inputs) const {
    TorchTensors outputs = module_.forward(inputs);
    const auto fits = [&](const at::Tensor& output, const TensorHeader& header) {
      Shape shape = header.shape;
      shape[0] = inputs[0].size(0);
      return output.scalar_type() == at::kFloat && output.sizes().equals(shape);
    };
    if (!std::ranges::equal(outputs, schema_.outputs, fits))
      refuse("the module's outputs for these inputs differ from its schema");
    return outputs;
  }

  std::mutex mutex_;
  Module module_;
  ExpertSchema schema_;
  Learner learner_;
  std::atomic<std::uint64_t> updates_ = 0;
};

}  // namespace

struct ExpertFactory::State {
  ExpertOptions options;
  int threads;
  ModuleType type;
};

ExpertFactory::ExpertFactory(const ExpertOptions& options, int threads) {
  use_threads(threads);
  const auto& file = options.custom_module_path;
  state_ = std::make_unique<State>(State{
      options, threads, file ? scripted_type(*file, options.hidden_dim) : built_in_type(options)});
}

ExpertFactory::~ExpertFactory() = default;

const ExpertSchema& ExpertFactory::schema() const { return state_->type.schema; }

std::uint64_t ExpertFactory::bytes_each() const {
  const std::uint64_t moments = state_->options.optimizer == Optimizer::adam ? 2 : 0;
  return state_->type.bytes + moments * state_->type.learning_bytes;
}

std::shared_ptr<Expert> ExpertFactory::make(const ExpertUid& uid) const {
  use_threads(state_->threads);
  Hasher hasher;
  hasher.add(std::to_string(state_->options.seed));
  hasher.add(to_string(uid));
  const std::uint64_t seed = std::stoull(hasher.finish().substr(0, 16), nullptr, 16);
  return std::make_shared<TorchExpert>(state_->type.make(seed), schema(), state_->options);
}

}  // namespace floret
