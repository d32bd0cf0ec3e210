#pragma once

#include <csignal>
#include <functional>
#include <thread>

namespace floret {

/// Holds SIGINT and SIGTERM back for a listener, and lets the process outlive a closed stdout.
/// Make it before any other thread starts, so that all of them inherit the mask.
class StopSignals {
public:
  StopSignals();

  /// Calls `heard` with each signal, until the thread is destroyed.
  [[nodiscard]] std::jthread listen(std::function<void(int)> heard) const;
  /// Does what the signal would have done by itself.
  void die_of(int signal) const;

private:
  sigset_t signals_{};
};

}  // namespace floret
