#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "runtime/base/units.hpp"

namespace floret {

inline void sleep_unless_stopped(Duration duration, const std::stop_token& stop) {
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
}

}  // namespace floret
