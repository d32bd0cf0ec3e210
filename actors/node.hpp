#pragma once

#include "actors/catalogue.hpp"

namespace floret {

/// Starts a node from its config, as JSON. It owns nothing process-wide, so a system may hold many.
NodeActor spawn_node(caf::actor_system& system, const std::string& config);

}  // namespace floret
