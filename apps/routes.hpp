#pragma once

#include <span>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include "runtime/routing/route.hpp"

// A route, as commands print it.
namespace floret {

nlohmann::ordered_json route_as_json(std::span<const Leg> route);
std::string route_as_text(std::span<const Leg> route);

}  // namespace floret
