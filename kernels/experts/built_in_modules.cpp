#include <cmath>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "kernels/experts/feed_forward.hpp"
#include "kernels/experts/module.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

constexpr std::int64_t heads = 16;
constexpr int max_size = 1 << 16;

using Weights = std::map<std::string, at::Tensor>;

/// A weight, whose first values are uniform within `spread` of `centre`.
struct Plan {
  std::string name;
  Shape shape;
  double centre = 0;
  double spread = 0;
};

/// Lists weights, with the first values that PyTorch's layers give them.
struct Layers {
  std::vector<Plan> plans;

  void linear(const std::string& name, std::int64_t inputs, std::int64_t outputs) {
    const double spread = 1 / std::sqrt(inputs);
    plans.push_back({name + ".weight", {outputs, inputs}, 0, spread});
    plans.push_back({name + ".bias", {outputs}, 0, spread});
  }

  void norm(const std::string& name, std::int64_t width) {
    plans.push_back({name + ".weight", {width}, 1});
    plans.push_back({name + ".bias", {width}});
  }

  void attention(const std::string& name, std::int64_t width) {
    plans.push_back(
        {name + ".in_proj_weight", {3 * width, width}, 0, std::sqrt(1.5) / std::sqrt(width)});
    plans.push_back({name + ".in_proj_bias", {3 * width}});
    linear(name + ".out_proj", width, width);
    plans.back().spread = 0;
  }
};

at::Tensor linear(const Weights& weights, const std::string& name, const at::Tensor& x) {
  return at::linear(x, weights.at(name + ".weight"), weights.at(name + ".bias"));
}

at::Tensor norm(const Weights& weights, const std::string& name, const at::Tensor& x,
                double epsilon) {
  return at::layer_norm(x, {x.size(-1)}, weights.at(name + ".weight"), weights.at(name + ".bias"),
                        epsilon);
}

/// Two linear layers around a GELU. Only LibTorch's form can be differentiated.
at::Tensor two_layers(const Weights& weights, const std::string& first, const std::string& second,
                      const at::Tensor& x) {
  if (at::GradMode::is_enabled())
    return linear(weights, second, at::gelu(linear(weights, first, x), "tanh"));
  const auto dense = [&](const std::string& name) {
    return Dense{from_torch(weights.at(name + ".weight")), from_torch(weights.at(name + ".bias"))};
  };
  const Tensor tokens = from_torch(x.flatten(0, -2));
  return to_torch(feed_forward(tokens, dense(first), dense(second), at::get_num_threads()))
      .view_as(x);
}

at::Tensor ffn(const Weights& weights, const TorchTensors& inputs) {
  const at::Tensor& x = inputs[0];
  return norm(weights, "layer_norm", x + two_layers(weights, "ffn", "ffn_output", x), 1e-12);
}

/// A row that is all padding attends to nothing, for which LibTorch gives zeros.
at::Tensor transformer(const Weights& weights, const TorchTensors& inputs) {
  const TorchTensors parts = at::linear(inputs[0], weights.at("self_attn.in_proj_weight"),
                                        weights.at("self_attn.in_proj_bias"))
                                 .unflatten(2, {3, heads, -1})
                                 .transpose(1, 3)
                                 .unbind(2);
  const at::Tensor visible = inputs[1].logical_not().unsqueeze(1).unsqueeze(1);
  const at::Tensor attended =
      at::scaled_dot_product_attention(parts[0], parts[1], parts[2], visible)
          .transpose(1, 2)
          .flatten(2);
  const at::Tensor x =
      norm(weights, "norm1", inputs[0] + linear(weights, "self_attn.out_proj", attended), 1e-5);
  return norm(weights, "norm2", x + two_layers(weights, "linear1", "linear2", x), 1e-5);
}

at::Tensor nop(const Weights&, const TorchTensors& inputs) { return inputs[0]; }

ModuleType assemble(ExpertSchema schema, const Layers& layers,
                    at::Tensor (*compute)(const Weights&, const TorchTensors&)) {
  ModuleType type{std::move(schema)};
  for (const Plan& plan : layers.plans) type.bytes += byte_count(DType::f32, plan.shape);
  type.learning_bytes = type.bytes;
  type.make = [plans = layers.plans, compute](std::uint64_t seed) {
    const at::Generator random = at::detail::createCPUGenerator(seed);
    Weights weights;
    for (const auto& [name, shape, centre, spread] : plans) {
      weights[name] =
          at::empty(shape).uniform_(centre - spread, centre + spread, random).requires_grad_();
    }
    return Module{weights, [weights, compute](const TorchTensors& inputs) {
                    return TorchTensors{compute(weights, inputs)};
                  }};
  };
  return type;
}

void check_size(std::string_view key, int size) {
  if (size < 1 || size > max_size) refuse("{} must be from 1 to {}, not {}", key, max_size, size);
}

}  // namespace

ModuleType built_in_type(const ExpertOptions& options) {
  check_size("hidden_dim", options.hidden_dim);
  const std::int64_t width = options.hidden_dim;
  const TensorHeader vectors{DType::f32, {-1, width}};
  Layers layers;
  if (options.type == "nop") return assemble({options.type, {vectors}, {vectors}}, layers, nop);
  if (options.type == "ffn") {
    layers.linear("ffn", width, 4 * width);
    layers.linear("ffn_output", 4 * width, width);
    layers.norm("layer_norm", width);
    return assemble({options.type, {vectors}, {vectors}}, layers, ffn);
  }
  if (options.type != "transformer") {
    refuse("'{}' is not an expert_type; use ffn, transformer or nop, or give a custom_module_path",
           printable(options.type, 100));
  }
  check_size("sequence_length", options.sequence_length);
  if (width % heads != 0) {
    refuse("a transformer expert has {0} heads, so hidden_dim must be a multiple of {0}, not {1}",
           heads, width);
  }
  layers.attention("self_attn", width);
  layers.linear("linear1", width, 4 * width);
  layers.linear("linear2", 4 * width, width);
  layers.norm("norm1", width);
  layers.norm("norm2", width);
  const TensorHeader sequences{DType::f32, {-1, options.sequence_length, width}};
  const TensorHeader padding{DType::boolean, {-1, options.sequence_length}};
  return assemble({options.type, {sequences, padding}, {sequences}}, layers, transformer);
}

}  // namespace floret
