#include "apps/routes.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace floret {

nlohmann::ordered_json route_as_json(std::span<const Leg> route) {
  auto legs = nlohmann::ordered_json::array();
  for (const Leg& leg : route) {
    legs.push_back({{"address", to_string(leg.node.record.endpoint.address)},
                    {"blocks", {leg.blocks.begin, leg.blocks.end}}});
  }
  return legs;
}

std::string route_as_text(std::span<const Leg> route) {
  std::string text;
  for (const Leg& leg : route) {
    text += fmt::format("{}{} (blocks {})", text.empty() ? "" : " -> ",
                        to_string(leg.node.record.endpoint.address), to_string(leg.blocks));
  }
  return text;
}

}  // namespace floret
