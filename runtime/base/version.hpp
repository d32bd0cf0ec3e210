#pragma once

#include <cstdint>
#include <string_view>

namespace floret {

/// Changes only when older peers could no longer understand us; added fields do not change it.
extern const std::uint16_t protocol_version;

std::string_view release_version();

}  // namespace floret
