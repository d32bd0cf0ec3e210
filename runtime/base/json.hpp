#pragma once

#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace floret {

/// Parses JSON of bounded depth. An error names `source`, the line and the cause.
nlohmann::json parse_json(std::string_view text, std::string_view source);

/// The same, with each object's keys in their order. Those are searched one by one, so an object
/// may have only a few thousand.
nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source);

}  // namespace floret
