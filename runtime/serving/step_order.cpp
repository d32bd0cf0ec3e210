#include "runtime/serving/step_order.hpp"

namespace floret {

bool StepOrder::is_new(const Step& step) const {
  if (step.epoch != epoch_) return step.epoch > epoch_;
  return step.sequence >= next_ && !held_.contains(step.sequence);
}

void StepOrder::add(Entry entry) {
  const Step& step = entry.step;
  if (!is_new(step)) return;
  const bool starts_epoch = step.epoch > epoch_;
  if (step.sequence - (starts_epoch ? 0 : next_) >= max_steps_ahead) {
    refuse("step {} is more than {} ahead of its turn", step.sequence, max_steps_ahead);
  }
  if (starts_epoch) {
    epoch_ = step.epoch;
    next_ = 0;
    held_.clear();
  }
  held_.emplace(step.sequence, std::move(entry));
}

std::optional<StepOrder::Entry> StepOrder::pop() {
  auto entry = held_.extract(next_);
  if (!entry) return std::nullopt;
  ++next_;
  return std::move(entry.mapped());
}

}  // namespace floret
