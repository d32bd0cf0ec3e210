#pragma once

#include <cstdint>

#include "runtime/net/keys.hpp"

namespace floret {

using ConnectionId = std::uint64_t;

/// Who sent a request, as proved, and where the reply goes. One peer may have many connections.
struct Caller {
  PeerId peer{};
  ConnectionId connection = 0;
};

}  // namespace floret
