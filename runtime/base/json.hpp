#pragma once

#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace floret {

/// Parses JSON of bounded depth. An error names `source`, the line and the cause.
nlohmann::json parse_json(std::string_view text, std::string_view source);

}  // namespace floret
