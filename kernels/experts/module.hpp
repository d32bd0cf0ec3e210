#pragma once

#include <functional>
#include <map>

#include "kernels/torch/bridge.hpp"
#include "runtime/experts/expert_options.hpp"
#include "runtime/experts/expert_schema.hpp"

namespace floret {

using TorchTensors = std::vector<at::Tensor>;

/// What an expert computes. It changes neither its inputs nor itself, and draws nothing at random.
struct Module {
  /// Contiguous, and named as in PyTorch's state_dict. Those that can learn require gradients.
  /// Tied weights have several names.
  std::map<std::string, at::Tensor> weights;
  std::function<TorchTensors(const TorchTensors&)> forward;
};

struct ModuleType {
  ExpertSchema schema;
  /// Of all weights, and of those that can learn.
  std::uint64_t bytes = 0;
  std::uint64_t learning_bytes = 0;
  std::function<Module(std::uint64_t seed)> make;
};

ModuleType built_in_type(const ExpertOptions& options);
/// Loads a TorchScript file, and tries it.
ModuleType scripted_type(const std::filesystem::path& file, int hidden_dim);

}  // namespace floret
