#pragma once

#include <chrono>
#include <string>
#include <string_view>

/// FLORET_LOG_FORMAT is text, the default, or json.
namespace floret::log {

/// Refuses any other.
void check_format();
bool is_json();

/// One object, with no line break in it. Bytes that are not UTF-8 become U+FFFD.
std::string as_json(std::string_view level, std::string_view message,
                    std::chrono::system_clock::time_point time = std::chrono::system_clock::now());

}  // namespace floret::log
