#pragma once

#include <string_view>
#include <utility>

#include <fmt/core.h>

/// Logs go to stderr. FLORET_LOG sets the least level shown: debug, info, warn, error or off.
namespace floret::log {

enum class Level { debug, info, warn };

void write(Level level, std::string_view message);

template <class... Args>
void debug(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::debug, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void info(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::info, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::warn, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace floret::log
