#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace floret {

/// An environment variable. An empty one counts as unset.
std::optional<std::string> environment(const char* name);

std::string host_name();

/// Where keys and node state are kept: FLORET_HOME, else the XDG state folder.
std::filesystem::path state_home();

/// Where what can be fetched or computed again is kept: FLORET_HOME/cache, else the XDG cache.
std::filesystem::path cache_home();

/// $XDG_CACHE_HOME, else ~/.cache.
std::filesystem::path user_cache_folder();

}  // namespace floret
