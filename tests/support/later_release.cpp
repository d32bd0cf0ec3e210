// Takes the place of runtime/base/version.cpp in the program floret_later.
#include "runtime/base/version.hpp"

namespace floret {

const std::uint16_t protocol_version = 77;

std::string_view release_version() { return "77.0.0"; }

}  // namespace floret
