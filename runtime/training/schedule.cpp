#include "runtime/training/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

double share(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<std::int64_t>(whole, 1));
}

}  // namespace

std::string_view name_of(Decay decay) {
  switch (decay) {
    case Decay::linear: return "linear";
    case Decay::cosine: return "cosine";
    case Decay::constant: return "constant";
  }
  return "unknown";
}

Decay parse_decay(std::string_view text) {
  for (const Decay decay : {Decay::linear, Decay::cosine, Decay::constant}) {
    if (text == name_of(decay)) return decay;
  }
  refuse("'{}' is not one of linear, cosine and constant", text);
}

double Schedule::rate(std::int64_t steps_done) const {
  if (steps_done < warmup_steps) return peak * share(steps_done, warmup_steps);
  const double passed = share(steps_done - warmup_steps, total_steps - warmup_steps);
  switch (decay) {
    case Decay::linear: return peak * (1 - passed);
    case Decay::cosine: return peak * (1 + std::cos(std::numbers::pi * passed)) / 2;
    case Decay::constant: break;
  }
  return peak;
}

}  // namespace floret
