#pragma once

#include "apps/commands.hpp"
#include "runtime/training/settings.hpp"

namespace floret {

/// All that `train` is told, by its flags and its config file.
struct TrainConfig {
  ModelFlags model;
  std::filesystem::path data;
  std::filesystem::path out;
  bool resume = false;
  int micro_batch_tokens = 256;
  TrainingSettings training;

  /// Refuses a setting that is missing, wrong, or contradicts another.
  static TrainConfig compose(const ConfigFlags& flags);
};

std::vector<Option> train_options(TrainConfig& config);

}  // namespace floret
