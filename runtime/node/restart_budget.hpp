#pragma once

#include <deque>

#include "runtime/base/units.hpp"

namespace floret {

/// A part that crashes now and then is restarted. One that keeps crashing is not.
class RestartBudget {
public:
  static constexpr std::size_t restarts = 5;
  static constexpr Duration window = std::chrono::minutes(1);

  bool spend(Time now) {
    while (!spent_.empty() && now - spent_.front() >= window) spent_.pop_front();
    if (spent_.size() == restarts) return false;
    spent_.push_back(now);
    return true;
  }

private:
  std::deque<Time> spent_;
};

}  // namespace floret
