#include "runtime/base/version.hpp"

namespace floret {

std::string_view release_version() { return FLORET_VERSION; }

}  // namespace floret
