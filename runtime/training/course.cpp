#include "runtime/training/course.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/base/rounding.hpp"
#include "runtime/training/draws.hpp"

namespace floret {
namespace {

constexpr int default_epochs = 3;

/// At least one if any are wanted, but never the only one.
std::int64_t count_held_out(std::int64_t examples, double share) {
  if (share == 0) return 0;
  const std::int64_t wanted = std::llround(share * static_cast<double>(examples));
  return std::min(std::max<std::int64_t>(wanted, 1), examples - 1);
}

}  // namespace

Course::Course(std::vector<Example> examples, const TrainingSettings& settings)
    : training_(std::move(examples)),
      step_size_(std::int64_t{settings.batch_size} * settings.accumulate),
      shuffle_(settings.shuffle),
      seed_(settings.seed) {
  if (shuffle_) Draws(seed_, Draws::Purpose::split).shuffle(std::span(training_));
  const auto border = training_.end() - count_held_out(std::ssize(training_), settings.held_out);
  held_out_.assign(std::move_iterator(border), std::move_iterator(training_.end()));
  training_.erase(border, training_.end());
  total_steps_ = settings.steps ? *settings.steps
                                : settings.epochs.value_or(default_epochs) * steps_per_epoch();
}

std::int64_t Course::steps_per_epoch() const {
  return divide_up(std::ssize(training_), step_size_);
}

std::vector<Example> Course::examples_after(std::int64_t steps_done) {
  const std::int64_t epoch = steps_done / steps_per_epoch();
  if (std::exchange(ordered_epoch_, epoch) != epoch) {
    order_.resize(training_.size());
    std::iota(order_.begin(), order_.end(), 0);
    Draws draws(seed_, Draws::Purpose::order, static_cast<std::uint32_t>(epoch));
    if (shuffle_) draws.shuffle(std::span(order_));
  }
  const std::int64_t begin = steps_done % steps_per_epoch() * step_size_;
  const std::int64_t end = std::min(begin + step_size_, std::ssize(order_));
  std::vector<Example> examples;
  for (std::int64_t i = begin; i < end; ++i) examples.push_back(training_[order_[i]]);
  return examples;
}

}  // namespace floret
