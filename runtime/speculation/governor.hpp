#pragma once

#include <array>
#include <deque>

#include "runtime/base/units.hpp"
#include "runtime/speculation/drafter.hpp"

namespace floret {

/// Decides how far to guess ahead, from how often guesses were right and how long steps took.
/// While guessing does not pay it admits none, but for a trial now and then.
///
/// A `draft` is the grounds of all the guesses that await their verdict, and last of one more.
class Governor {
public:
  /// The part of a step's time that is spent on the wire.
  void note_travel(Duration travel) { travel_ = to_seconds(travel); }
  /// How many texts, with this one, share the nodes' passes. A guess delays them all.
  void note_company(int texts) { company_ = texts; }
  /// Of a step that had the route to itself: from before its first guess until its logits.
  void note_step(int guesses, Duration taken);
  /// What the drafter took to read the text that it had missed. The next trial waits that off.
  void note_catching_up(Duration taken) { debt_ = to_seconds(taken); }
  void note_verdict(Grounds grounds, bool was_right);

  /// Whether the guess should join the step that is being made up.
  bool admits(std::span<const Grounds> draft);
  /// Whether it should start a further step, while earlier ones are still on their way.
  bool admits_step_ahead(std::span<const Grounds> draft) const;

private:
  /// Recent verdicts weigh more.
  struct Tally {
    double right = 0;
    double all = 0;
  };

  bool needs_plain_step() const;
  bool pays(std::span<const Grounds> draft) const;
  double chance_of(Grounds grounds) const;
  double cost_to_all() const { return company_ * guess_cost_; }

  std::array<Tally, static_cast<std::size_t>(Grounds::overwhelming) + 1> tallies_;
  // In seconds: a step without guesses, and what each guess adds. Medians of the recent samples.
  double plain_step_ = 0;
  double guess_cost_ = 0;
  std::deque<double> plain_steps_;
  std::deque<double> guess_costs_;
  double travel_ = 0;
  double debt_ = 0;
  int company_ = 1;
  int steps_since_plain_ = 0;
  int refusals_ = 0;
};

}  // namespace floret
