#pragma once

#include <vector>

#include "runtime/training/objective.hpp"
#include "runtime/training/settings.hpp"

namespace floret {

/// Which examples are held out, and which each step takes. That follows from the settings alone,
/// so a resumed run needs to remember only its step.
class Course {
public:
  /// There must be an example.
  Course(std::vector<Example> examples, const TrainingSettings& settings);

  std::span<const Example> training() const { return training_; }
  std::span<const Example> held_out() const { return held_out_; }
  std::int64_t steps_per_epoch() const;
  std::int64_t total_steps() const { return total_steps_; }

  /// Of the step that follows `steps_done` others. An epoch's last step takes what is left.
  std::vector<Example> examples_after(std::int64_t steps_done);

private:
  std::vector<Example> training_;
  std::vector<Example> held_out_;
  std::int64_t step_size_;
  std::int64_t total_steps_;
  bool shuffle_;
  std::uint64_t seed_;

  std::int64_t ordered_epoch_ = -1;
  std::vector<std::size_t> order_;
};

}  // namespace floret
