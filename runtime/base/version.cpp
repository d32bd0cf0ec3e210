#include "runtime/base/version.hpp"

namespace floret {

const std::uint16_t protocol_version = 1;

std::string_view release_version() { return FLORET_VERSION; }

}  // namespace floret
