#pragma once

#include <functional>
#include <optional>

#include "runtime/base/units.hpp"
#include "runtime/training/adamw.hpp"
#include "runtime/training/course.hpp"

namespace floret {

struct StepReport {
  std::int64_t step = 0;  ///< From 1.
  double loss = 0;        ///< Before the step changed the adapter.
  double rate = 0;
  double gradient_norm = 0;  ///< Before clipping.
  std::int64_t tokens = 0;
  std::int64_t targets = 0;
  Duration time{};
};

/// Lowers an objective step by step, and decides when to evaluate, save and stop.
class Trainer {
public:
  /// What it needs of the world.
  class Host {
  public:
    virtual ~Host() = default;

    virtual Time now() = 0;
    virtual bool stop_requested() = 0;
    virtual void stepped(const StepReport& report) = 0;
    virtual void evaluated(std::int64_t step, double held_out_loss) = 0;
    /// Only ever a state that has given a finite loss, and after every report of its step.
    virtual void save(const TrainingState& state) = 0;
  };

  static constexpr Duration checkpoint_period = std::chrono::minutes(1);

  Trainer(TrainingSettings settings, Course& course, Objective& objective, Host& host);

  /// Runs to the end of the course, or until it is asked to stop, and leaves `state` saved.
  /// A state that is `resumed` has been evaluated and saved already.
  /// Fails with Fault::internal once a loss or a gradient is not finite.
  void run(TrainingState& state, bool resumed);

private:
  Objective::Slope slope(const Adapter& adapter, std::span<const Example> examples);
  double loss(const Adapter& adapter, std::span<const Example> examples);
  void evaluate(const TrainingState& state);
  void finish(const TrainingState& state);

  TrainingSettings settings_;
  Course& course_;
  Objective& objective_;
  Host& host_;
  Schedule schedule_;
};

}  // namespace floret
