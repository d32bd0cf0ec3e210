#include "runtime/speculation/governor.hpp"

#include <algorithm>

#include "runtime/base/median.hpp"

namespace floret {
namespace {

// What is assumed until there is something to go by.
constexpr std::array assumed_chances{0.15, 0.4, 0.65, 0.8, 0.9};
constexpr double verdicts_assumed = 3;
constexpr double assumed_cost = 0.2;  // Of a guess, as a share of a plain step's computing.

constexpr double verdict_fading = 0.95;
constexpr std::size_t samples_kept = 5;
constexpr std::size_t plain_steps_first = 2;
// Costs are measured against plain steps, whose own time drifts with the context and the load.
constexpr int most_steps_between_plain = 32;
// Noise can make a guess look free. As a share of a plain step.
constexpr double least_cost = 0.01;

constexpr double share_of_time_for_trials = 0.01;
constexpr int most_refusals = 64;

double median_with(std::deque<double>& samples, double sample) {
  samples.push_back(sample);
  if (samples.size() > samples_kept) samples.pop_front();
  return median(samples);
}

}  // namespace

void Governor::note_step(int guesses, Duration taken) {
  if (guesses > 0) {
    ++steps_since_plain_;
    if (guess_costs_.empty()) guess_costs_.push_back(guess_cost_);
    guess_cost_ = median_with(guess_costs_, (to_seconds(taken) - plain_step_) / guesses);
  } else {
    steps_since_plain_ = 0;
    plain_step_ = median_with(plain_steps_, to_seconds(taken));
    if (guess_costs_.empty()) guess_cost_ = assumed_cost * (plain_step_ - travel_);
  }
  guess_cost_ = std::max(guess_cost_, least_cost * plain_step_);
}

void Governor::note_verdict(Grounds grounds, bool was_right) {
  Tally& tally = tallies_[static_cast<std::size_t>(grounds)];
  tally.right = tally.right * verdict_fading + (was_right ? 1 : 0);
  tally.all = tally.all * verdict_fading + 1;
}

bool Governor::admits(std::span<const Grounds> draft) {
  if (needs_plain_step()) return false;
  if (pays(draft)) return true;
  if (draft.size() > 1) return false;
  const double saved_up = ++refusals_ * plain_step_ * share_of_time_for_trials;
  if (saved_up < debt_ + (refusals_ < most_refusals ? cost_to_all() : 0)) return false;
  refusals_ = 0;
  return true;
}

// If all before it are right, it saves their travel. If not, it wastes a step's computing.
bool Governor::admits_step_ahead(std::span<const Grounds> draft) const {
  if (needs_plain_step() || !pays(draft)) return false;
  double chance = 1;
  for (const Grounds grounds : draft) chance *= chance_of(grounds);
  return chance * travel_ > (1 - chance) * company_ * (plain_step_ - travel_);
}

bool Governor::needs_plain_step() const {
  return plain_steps_.size() < plain_steps_first || steps_since_plain_ >= most_steps_between_plain;
}

// The last guess must promise tokens at a better rate than the step does without it.
bool Governor::pays(std::span<const Grounds> draft) const {
  double chance = 1;
  double tokens = 1;
  double time = plain_step_;
  for (const Grounds grounds : draft.first(draft.size() - 1)) {
    chance *= chance_of(grounds);
    tokens += chance;
    time += cost_to_all();
  }
  return chance * chance_of(draft.back()) / cost_to_all() > tokens / time;
}

double Governor::chance_of(Grounds grounds) const {
  const auto kind = static_cast<std::size_t>(grounds);
  return (tallies_[kind].right + verdicts_assumed * assumed_chances[kind]) /
         (tallies_[kind].all + verdicts_assumed);
}

}  // namespace floret
