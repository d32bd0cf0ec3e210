#include "runtime/base/log_format.hpp"

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace floret::log {
namespace {

std::string chosen_format() { return environment("FLORET_LOG_FORMAT").value_or("text"); }

}  // namespace

void check_format() {
  if (const std::string name = chosen_format(); name != "text" && name != "json") {
    refuse("FLORET_LOG_FORMAT is '{}', which is neither text nor json", printable(name, 40));
  }
}

bool is_json() { return chosen_format() == "json"; }

std::string as_json(std::string_view level, std::string_view message,
                    std::chrono::system_clock::time_point time) {
  using namespace std::chrono;
  const auto second = floor<seconds>(time);
  const std::string quoted =
      nlohmann::json(message).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return fmt::format(R"({{"time":"{:%FT%T}.{:03}Z","level":"{}","message":{}}})",
                     fmt::gmtime(system_clock::to_time_t(second)),
                     floor<milliseconds>(time - second).count(), level, quoted);
}

}  // namespace floret::log
