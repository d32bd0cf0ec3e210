#pragma once

#include <memory>
#include <stop_token>

#include "runtime/checkpoint/repository.hpp"
#include "runtime/hub/settings.hpp"

namespace floret {

/// Settles the commit. Files are read from the caches, and downloaded where those lack them.
std::shared_ptr<Repository> open_on_hub(const HubId& id, HubSettings settings, std::stop_token stop,
                                        CacheOptions cache);

}  // namespace floret
