#pragma once

#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/limits.hpp"

namespace floret::jinja {

/// Bounds the time of one rendering, and the memory that it can take.
class Budget {
public:
  /// One step, which reads or makes that many bytes.
  void spend(std::size_t bytes = 0) {
    steps_ += 1 + bytes / bytes_per_step;
    if (steps_ > max_steps) refuse("it takes more than {} steps", max_steps);
  }

private:
  std::size_t steps_ = 0;
};

}  // namespace floret::jinja
