#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace floret {

enum class Optimizer { adam, sgd, none };

/// What a node's experts compute, and how they learn.
struct ExpertOptions {
  std::string type = "ffn";  ///< ffn, transformer or nop. Unused with a custom module.
  int hidden_dim = 1024;
  int sequence_length = 128;  ///< Of a transformer's rows.
  std::optional<std::filesystem::path> custom_module_path;
  /// With its uid, it decides a built-in expert's first weights.
  std::uint64_t seed = 0;

  Optimizer optimizer = Optimizer::adam;
  std::optional<double> lr;  ///< Else 1e-3 for Adam, and 0.01 for SGD.
  int num_warmup_steps = 0;
  std::optional<int> num_total_steps;  ///< Without it the rate does not decay.
  std::optional<double> clip_grad_norm;

  bool operator==(const ExpertOptions&) const = default;
};

}  // namespace floret
