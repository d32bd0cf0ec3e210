#pragma once

#include <optional>

#include "runtime/http/message.hpp"
#include "runtime/remote/swarm.hpp"

// The web page. Neither function blocks.
namespace floret {

/// The page at "/", or one of its assets.
std::optional<http::Response> page_file(std::string_view path);

/// What the page draws its map from, as JSON: the swarm as it was last seen.
http::Response swarm_snapshot(Swarm& swarm);

}  // namespace floret
