#pragma once

#include <future>
#include <stop_token>

#include "runtime/base/units.hpp"
#include "runtime/wire/message.hpp"

namespace floret {

/// How often a wait looks at its stop token.
constexpr Duration stop_check_period = std::chrono::milliseconds(50);

/// Not a NodeError, so nobody is blamed and nothing is retried.
inline void check_not_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) fail(Fault::gone, "the call was stopped");
}

inline bool arrives_before_stop(const std::future<Message>& reply, const std::stop_token& stop) {
  while (reply.wait_for(stop_check_period) != std::future_status::ready) {
    if (stop.stop_requested()) return false;
  }
  return true;
}

inline Message await_reply(std::future<Message> reply, const std::stop_token& stop) {
  if (!arrives_before_stop(reply, stop)) check_not_stopped(stop);
  return reply.get();
}

}  // namespace floret
