#include "runtime/base/log.hpp"

#include <memory>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "runtime/base/environment.hpp"

namespace floret::log {
namespace {

spdlog::logger make_logger() {
  const auto colour =
      environment("NO_COLOR") ? spdlog::color_mode::never : spdlog::color_mode::automatic;
  spdlog::logger logger("floret", std::make_shared<spdlog::sinks::stderr_color_sink_mt>(colour));
  logger.set_pattern("%H:%M:%S.%e %^%l%$ %v");
  logger.set_level(spdlog::level::from_str(environment("FLORET_LOG").value_or("info")));
  return logger;
}

}  // namespace

void write(Level level, std::string_view message) {
  static spdlog::logger logger = make_logger();
  switch (level) {
    case Level::debug: logger.debug(message); break;
    case Level::info: logger.info(message); break;
    case Level::warn: logger.warn(message); break;
  }
}

}  // namespace floret::log
