#include "runtime/training/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.hpp"
#include "runtime/training/dataset.hpp"

namespace floret {
namespace {

constexpr int default_warmup_divisor = 20;

/// Calls `visit` with each batch, and its share of all the targets.
template <class Visit>
void for_each_batch(std::span<const Example> examples, std::size_t batch_size, Visit visit) {
  const auto targets = static_cast<double>(count_targets(examples));
  while (!examples.empty()) {
    const auto batch = examples.first(std::min(batch_size, examples.size()));
    visit(batch, static_cast<double>(count_targets(batch)) / targets);
    examples = examples.subspan(batch.size());
  }
}

void check_finite(double value, std::string_view what) {
  if (!std::isfinite(value)) {
    fail(Fault::internal, "the {} is not finite; a lower --lr may help", what);
  }
}

}  // namespace

Trainer::Trainer(TrainingSettings settings, Course& course, Objective& objective, Host& host)
    : settings_(std::move(settings)),
      course_(course),
      objective_(objective),
      host_(host),
      schedule_{settings_.peak_rate(), settings_.schedule,
                course.total_steps() / default_warmup_divisor, course.total_steps()} {
  if (settings_.warmup_steps) schedule_.warmup_steps = *settings_.warmup_steps;
}

void Trainer::run(TrainingState& state, bool resumed) {
  const std::int64_t first_step = state.step;
  const std::int64_t eval_every =
      settings_.eval_every ? *settings_.eval_every : course_.steps_per_epoch();
  Time saved_at = host_.now();
  while (state.step < course_.total_steps()) {
    const bool is_known = resumed && state.step == first_step;
    if (!is_known && state.step % eval_every == 0) evaluate(state);

    const Time started = host_.now();
    const std::vector<Example> examples = course_.examples_after(state.step);
    auto [loss, gradient] = slope(state.adapter, examples);
    check_finite(loss, "loss");
    const double norm = clip_gradient(gradient, settings_.max_grad_norm);
    check_finite(norm, "gradient");

    // Only now is the state known to be good.
    const bool stopping = host_.stop_requested();
    const bool is_due =
        state.step == 0 || host_.now() - saved_at >= checkpoint_period ||
        (settings_.checkpoint_every && state.step % *settings_.checkpoint_every == 0);
    if (!is_known && (stopping || is_due)) {
      host_.save(state);
      saved_at = host_.now();
    }
    if (stopping) return;

    const double rate = schedule_.rate(state.step);
    adamw_step(state, gradient, rate, settings_.weight_decay);
    std::int64_t tokens = 0;
    for (const Example& example : examples) tokens += std::ssize(example.ids);
    host_.stepped(
        {state.step, loss, rate, norm, tokens, count_targets(examples), host_.now() - started});
  }
  if (state.step > first_step) finish(state);
}

Objective::Slope Trainer::slope(const Adapter& adapter, std::span<const Example> examples) {
  if (std::ssize(examples) <= settings_.batch_size) return objective_.slope(adapter, examples);
  Objective::Slope sum{.gradient = adapter.zeros()};
  for_each_batch(examples, settings_.batch_size, [&](auto batch, double share) {
    const Objective::Slope part = objective_.slope(adapter, batch);
    sum.loss += share * part.loss;
    add_scaled(sum.gradient, part.gradient, static_cast<float>(share));
  });
  return sum;
}

double Trainer::loss(const Adapter& adapter, std::span<const Example> examples) {
  double sum = 0;
  for_each_batch(examples, settings_.batch_size,
                 [&](auto batch, double share) { sum += share * objective_.loss(adapter, batch); });
  return sum;
}

void Trainer::evaluate(const TrainingState& state) {
  if (course_.held_out().empty()) return;
  const double held_out_loss = loss(state.adapter, course_.held_out());
  check_finite(held_out_loss, "held-out loss");
  host_.evaluated(state.step, held_out_loss);
}

void Trainer::finish(const TrainingState& state) {
  evaluate(state);
  if (course_.held_out().empty()) {
    check_finite(loss(state.adapter, course_.examples_after(state.step)), "loss");
  }
  host_.save(state);
}

}  // namespace floret
