#pragma once

#include <nlohmann/json_fwd.hpp>

#include "runtime/overview/overview.hpp"

namespace floret {

/// The "models" of `floret status --json`.
nlohmann::ordered_json models_as_json(const Overview& overview);

/// Its "others": the nodes that name no model, or none yet.
nlohmann::ordered_json others_as_json(const Overview& overview);

/// Both, with what only the web page shows. It is valid JSON whatever bytes
/// the texts hold.
std::string overview_for_page(const Overview& overview);

}  // namespace floret
