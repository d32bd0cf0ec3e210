#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/adapter/method.hpp"
#include "runtime/config/options.hpp"
#include "runtime/training/schedule.hpp"

namespace floret {

std::string_view name_of(Method method);

/// What is trained. A size that is not given comes from the first adapter, or has a default.
struct AdapterSettings {
  Method method = Method::lora;
  std::optional<int> lora_rank;
  std::optional<double> lora_alpha;
  std::set<std::string> lora_targets;
  std::optional<int> prompt_length;
};

/// All that decides the result of a run, by the flag that sets it.
using Recipe = std::map<std::string, std::string>;

/// A run's settings and their defaults. training_options() says what each one means.
struct TrainingSettings {
  AdapterSettings adapter;

  std::optional<int> steps;
  std::optional<int> epochs;
  int batch_size = 8;
  int accumulate = 1;
  int max_length = 512;
  double held_out = 0.1;
  bool shuffle = true;
  std::uint64_t seed = 0;

  std::optional<double> lr;
  std::optional<int> warmup_steps;
  Decay schedule = Decay::linear;
  double weight_decay = 0;
  double max_grad_norm = 1;

  std::optional<int> checkpoint_every;
  std::optional<int> eval_every;

  double peak_rate() const;
  /// Without the run's length, which may grow, and what `adapter` says, which the adapter shows.
  Recipe recipe() const;
  /// Refuses settings that contradict each other, and warns of those that the method has no use
  /// for.
  void check() const;
};

std::vector<Option> training_options(TrainingSettings& settings);

}  // namespace floret
