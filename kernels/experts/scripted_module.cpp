// The only file that includes TorchScript's headers, which are the slowest to compile.
#include <algorithm>

#include <ATen/ops/arange.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>
#include <unistd.h>

#include "kernels/experts/module.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

/// TorchScript puts a traceback before the cause, and LibTorch its own stack after it.
std::string cause_of(const std::exception& exception) {
  const auto* const own = dynamic_cast<const c10::Error*>(&exception);
  const auto lines = split(own ? own->what_without_backtrace() : exception.what(), "\n");
  if (lines.empty()) return "no cause was given";
  return printable(own ? lines.front() : lines.back(), 300);
}

/// A tensor, or a tuple or list of them.
TorchTensors tensors_in(const at::IValue& value, std::string_view what) {
  std::vector<at::IValue> items{value};
  if (value.isTuple()) items = value.toTupleRef().elements().vec();
  if (value.isList()) items = value.toListRef().vec();
  TorchTensors tensors;
  for (const at::IValue& item : items) {
    if (!item.isTensor()) refuse("{} must be a tensor or a tuple of tensors", what);
    tensors.push_back(item.toTensor());
  }
  return tensors;
}

/// The module works on copies, and its results are copied, since either may be changed in place.
TorchTensors run(const torch::jit::Module& script, const TorchTensors& inputs) try {
  // The optimiser would compile again for each number of rows, and change results as it warms up.
  const torch::jit::GraphOptimizerEnabledGuard optimising(false);
  std::vector<at::IValue> arguments;
  for (const at::Tensor& input : inputs) arguments.emplace_back(input.clone());
  TorchTensors outputs =
      tensors_in(script.get_method("forward")(std::move(arguments)), "its result");
  for (at::Tensor& output : outputs) output = output.clone();
  return outputs;
} catch (const std::exception& exception) {
  refuse("the module failed: {}", cause_of(exception));
}

std::map<std::string, at::Tensor> weights_of(const torch::jit::Module& script) {
  std::map<std::string, at::Tensor> weights;
  for (const auto& [name, value] : script.named_parameters()) weights[name] = value;
  for (const auto& [name, value] : script.named_buffers()) weights[name] = value;
  return weights;
}

Module copy_of(const torch::jit::Module& original) {
  const at::AutoGradMode recording(false);
  const torch::jit::Module script = original.deepcopy();
  Module module{weights_of(script),
                [script](const TorchTensors& inputs) { return run(script, inputs); }};
  for (const auto& [name, source] : weights_of(original)) {
    const at::Tensor& weight = module.weights.at(name);
    weight.set_data(weight.contiguous());
    weight.requires_grad_(source.requires_grad());
  }
  return module;
}

torch::jit::Module load(const std::filesystem::path& file) try {
  torch::jit::Module script = torch::jit::load(file.string(), at::Device(at::kCPU));
  script.eval();
  return script;
} catch (const std::exception& exception) {
  refuse(
      "it is not a TorchScript file; save it with torch.jit.script(module).save(path). "
      "LibTorch says: {}",
      cause_of(exception));
}

TorchTensors examples_of(const torch::jit::Module& script, std::int64_t hidden_dim) {
  if (!script.hasattr("example_inputs"))
    return {at::arange(3 * hidden_dim, at::kFloat).cos().view({3, hidden_dim})};
  TorchTensors examples = tensors_in(script.attr("example_inputs"), "example_inputs");
  for (const at::Tensor& example : examples) {
    if (example.dim() == 0 || example.size(0) == 0) refuse("each of example_inputs needs a row");
    const at::ScalarType type = example.scalar_type();
    if (type != at::kFloat && type != at::kLong && type != at::kBool)
      refuse("inputs must be float32, int64 or bool, not {}", c10::toString(type));
  }
  return examples;
}

/// `rows` of the examples from `first` on. Where they are too few they repeat, with other floats.
TorchTensors example_rows(const TorchTensors& examples, std::int64_t first, std::int64_t rows) {
  const at::Tensor wanted = at::arange(first, first + rows);
  TorchTensors inputs;
  for (const at::Tensor& example : examples) {
    const at::Tensor& input =
        inputs.emplace_back(example.detach().index_select(0, wanted.remainder(example.size(0))));
    if (!example.is_floating_point()) continue;
    for (std::int64_t row = 0; row < rows; ++row)
      input[row].div_(1 + (first + row) / example.size(0));
    input.requires_grad_();
  }
  return inputs;
}

std::vector<TensorHeader> headers_of(const TorchTensors& tensors, std::int64_t rows) {
  std::vector<TensorHeader> headers;
  for (const at::Tensor& tensor : tensors) {
    Shape shape = tensor.sizes().vec();
    if (shape.empty() || shape[0] != rows)
      refuse("for {} rows it gives an output {}; rows must come first", rows, to_string(shape));
    shape[0] = -1;
    headers.push_back({from_torch(tensor.scalar_type()), std::move(shape)});
  }
  return headers;
}

/// Runs a copy both ways, and refuses what an expert must not do.
ExpertSchema try_out(const torch::jit::Module& script, const TorchTensors& examples) {
  const at::AutoGradMode recording(true);
  const Module module = copy_of(script);
  const TorchTensors inputs = example_rows(examples, 0, 3);
  const TorchTensors outputs = module.forward(inputs);
  ExpertSchema schema{"custom", headers_of(inputs, 3), headers_of(outputs, 3)};
  schema.check();
  for (const auto& [name, weight] : weights_of(script)) {
    if (!module.weights.at(name).allclose(weight, 0, 0, true))
      refuse("running it changes '{}'; only the optimizer may change an expert", name);
  }
  for (const at::Tensor& output : outputs) {
    if (output.requires_grad()) output.sum().backward({}, /*retain_graph=*/true);
  }
  for (const std::int64_t row : {0, 2}) {
    const TorchTensors alone = module.forward(example_rows(examples, row, 1));
    if (headers_of(alone, 1) != schema.outputs) refuse("its outputs' sizes depend on the rows");
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const double rounding = 1e-3 * (1 + alone[i].nan_to_num().abs().max().item<double>());
      if (!alone[i].allclose(outputs[i].narrow(0, row, 1), 0, rounding, true))
        refuse("a row's output depends on chance or on other rows, which may be other clients'");
    }
  }
  return schema;
}

}  // namespace

ModuleType scripted_type(const std::filesystem::path& file, int hidden_dim) {
  if (::access(file.c_str(), R_OK) != 0)
    refuse("cannot read custom_module_path {}: {}", file.string(), system_error_text());
  std::string advice;
  try {
    const torch::jit::Module script = load(file);
    ModuleType type{.make = [script](std::uint64_t) { return copy_of(script); }};
    for (const auto& [name, weight] : weights_of(script)) {
      const at::ScalarType kind = weight.scalar_type();
      if (kind != at::kFloat && kind != at::kLong && kind != at::kBool)
        refuse("'{}' must be float32, int64 or bool, not {}", name, c10::toString(kind));
      type.bytes += weight.nbytes();
      if (weight.requires_grad()) type.learning_bytes += weight.nbytes();
    }
    if (!script.hasattr("example_inputs"))
      advice = fmt::format(" (it has no example_inputs, so it was given [rows, {}])", hidden_dim);
    type.schema = try_out(script, examples_of(script, hidden_dim));
    return type;
  } catch (const std::exception& exception) {
    refuse("{} cannot be an expert: {}{}", file.string(), cause_of(exception), advice);
  }
}

}  // namespace floret
