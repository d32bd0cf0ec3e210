#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace floret {

/// To stdout, at once.
void print(std::string_view text);
/// On one line.
void print_json(const nlohmann::ordered_json& value);

/// All of it, byte for byte.
std::string read_standard_input();

}  // namespace floret
