#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "runtime/base/progress.hpp"
#include "runtime/training/run_folder.hpp"
#include "runtime/training/state_file.hpp"
#include "runtime/training/trainer.hpp"

namespace floret {

/// Keeps a run in its folder, and shows how it goes.
class Recorder final : public Trainer::Host {
public:
  Recorder(RunFolder& folder, RunIdentity run, std::function<void(const Adapter&)> write_adapter,
           std::function<bool()> stop_requested);

  /// The checkpoint's state, if there is one. The metrics and the adapter are put back to it.
  std::optional<TrainingState> rewind(const Adapter& layout);
  /// For the end of an error's message: what there is to go on from.
  std::string what_is_kept() const;

  Time now() override { return Clock::now(); }
  bool stop_requested() override { return stop_requested_(); }
  void stepped(const StepReport& report) override;
  void evaluated(std::int64_t step, double held_out_loss) override;
  void save(const TrainingState& state) override;

private:
  RunFolder& folder_;
  RunIdentity run_;
  std::function<void(const Adapter&)> write_adapter_;
  std::function<bool()> stop_requested_;
  std::optional<std::int64_t> saved_step_;

  ProgressBar bar_{"training"};
  /// Of the latest steps, so that a wait for nodes does not colour the estimate for long.
  std::deque<double> step_seconds_;
};

}  // namespace floret
