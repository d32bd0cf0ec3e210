#pragma once

#include <filesystem>
#include <string>

#include "runtime/training/adamw.hpp"
#include "runtime/training/settings.hpp"

// A run's checkpoint: one safetensors file. docs/training.md specifies it.
namespace floret {

/// What a checkpoint has to agree with, for a run to go on from it.
struct RunIdentity {
  std::string model_digest;
  std::string data_digest;
  Recipe recipe;
  std::int64_t total_steps = 0;  ///< May grow.
};

/// Readers see all of it or none.
void write_state(const std::filesystem::path& file, const TrainingState& state,
                 const RunIdentity& run);

/// Refuses a damaged file, one of a later format, and another run's, naming what differs.
TrainingState read_state(const std::filesystem::path& file, const Adapter& layout,
                         const RunIdentity& run);

}  // namespace floret
