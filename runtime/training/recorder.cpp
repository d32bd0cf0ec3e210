#include "runtime/training/recorder.hpp"

#include <cmath>
#include <numeric>

#include <nlohmann/json.hpp>

#include "runtime/base/log.hpp"

namespace floret {
namespace {

constexpr std::size_t steps_in_estimate = 20;

std::string as_clock(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Recorder::Recorder(RunFolder& folder, RunIdentity run,
                   std::function<void(const Adapter&)> write_adapter,
                   std::function<bool()> stop_requested)
    : folder_(folder),
      run_(std::move(run)),
      write_adapter_(std::move(write_adapter)),
      stop_requested_(std::move(stop_requested)) {}

std::optional<TrainingState> Recorder::rewind(const Adapter& layout) {
  std::optional<TrainingState> state;
  if (std::filesystem::exists(folder_.checkpoint())) {
    state = read_state(folder_.checkpoint(), layout, run_);
    saved_step_ = state->step;
    // A kill may have fallen between the two.
    write_adapter_(state->adapter);
  }
  folder_.keep_metrics_through(saved_step_.value_or(-1));
  return state;
}

std::string Recorder::what_is_kept() const {
  if (!saved_step_) return "there is no checkpoint yet";
  return fmt::format("the checkpoint of step {} is kept in {}", *saved_step_,
                     folder_.path().string());
}

void Recorder::stepped(const StepReport& report) {
  const double seconds = to_seconds(report.time);
  folder_.add_metrics({{"step", report.step},
                       {"loss", report.loss},
                       {"lr", report.rate},
                       {"grad_norm", report.gradient_norm},
                       {"tokens", report.tokens},
                       {"targets", report.targets},
                       {"seconds", seconds}});

  step_seconds_.push_back(seconds);
  if (step_seconds_.size() > steps_in_estimate) step_seconds_.pop_front();
  const double pace = std::reduce(step_seconds_.begin(), step_seconds_.end()) /
                      static_cast<double>(step_seconds_.size());
  const auto done = static_cast<double>(report.step);
  const auto total = static_cast<double>(run_.total_steps);
  bar_.show(done / total,
            fmt::format("step {}/{}, loss {:.4f}, {:.0f} tokens/s, {} left", report.step,
                        run_.total_steps, report.loss, static_cast<double>(report.tokens) / seconds,
                        as_clock(pace * (total - done))));
}

void Recorder::evaluated(std::int64_t step, double held_out_loss) {
  folder_.add_metrics({{"step", step}, {"held_out_loss", held_out_loss}});
  bar_.erase();
  log::info("held-out loss at step {}: {:.4f}", step, held_out_loss);
}

void Recorder::save(const TrainingState& state) {
  write_state(folder_.checkpoint(), state, run_);
  saved_step_ = state.step;
  write_adapter_(state.adapter);
}

}  // namespace floret
