#pragma once

#include <functional>
#include <optional>

#include "apps/stop_signals.hpp"
#include "runtime/base/guarded.hpp"
#include "runtime/base/units.hpp"

namespace floret {

/// Turns Ctrl-C into a request to stop the latest piece of work. Before the first, it ends the
/// process, as SIGTERM always does. Make it before any other thread starts.
class Interrupts {
public:
  explicit Interrupts(std::function<void()> before_dying);

  std::stop_token begin_work();
  void end_work();

private:
  struct Work {
    std::stop_source stop;
    Time stopped_at;
    bool has_ended = false;
  };

  /// False if the process must end instead.
  bool stop_work();

  Guarded<std::optional<Work>> work_;
  StopSignals signals_;
  std::jthread listener_;
};

}  // namespace floret
