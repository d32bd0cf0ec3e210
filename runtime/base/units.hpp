#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace floret {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// Digits, with an optional sign.
std::int64_t parse_integer(std::string_view text);
/// "6GiB", "500MB", or a bare number of bytes.
std::uint64_t parse_size(std::string_view text);
/// "250ms", "30s", "5m", "1h", or a bare number of seconds.
Duration parse_duration(std::string_view text);

std::string format_size(std::uint64_t bytes);
std::string format_duration(Duration duration);

}  // namespace floret
