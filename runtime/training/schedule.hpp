#pragma once

#include <cstdint>
#include <string_view>

namespace floret {

enum class Decay { linear, cosine, constant };

std::string_view name_of(Decay decay);
Decay parse_decay(std::string_view text);

/// The learning rate over a run, as transformers' schedules with warm-up have it.
struct Schedule {
  double peak = 0;
  Decay decay = Decay::linear;
  std::int64_t warmup_steps = 0;
  std::int64_t total_steps = 0;

  /// For the step that follows `steps_done` others.
  double rate(std::int64_t steps_done) const;
};

}  // namespace floret
