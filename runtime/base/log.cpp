#include "runtime/base/log.hpp"

#include <memory>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "runtime/base/environment.hpp"
#include "runtime/base/log_format.hpp"

namespace floret::log {
namespace {

spdlog::logger make_logger() {
  const auto colour =
      environment("NO_COLOR") ? spdlog::color_mode::never : spdlog::color_mode::automatic;
  spdlog::logger logger("floret", std::make_shared<spdlog::sinks::stderr_color_sink_mt>(colour));
  logger.set_pattern(is_json() ? "%v" : "%H:%M:%S.%e %^%l%$ %v");
  logger.set_level(spdlog::level::from_str(environment("FLORET_LOG").value_or("info")));
  return logger;
}

}  // namespace

void write(Level level, std::string_view message) {
  static spdlog::logger logger = make_logger();
  static const bool wants_json = is_json();
  const auto emit = [&](spdlog::level::level_enum severity, std::string_view name) {
    if (!logger.should_log(severity)) return;
    logger.log(severity, wants_json ? as_json(name, message) : std::string(message));
  };
  switch (level) {
    case Level::debug: emit(spdlog::level::debug, "debug"); break;
    case Level::info: emit(spdlog::level::info, "info"); break;
    case Level::warn: emit(spdlog::level::warn, "warn"); break;
  }
}

}  // namespace floret::log
