#pragma once

#include <cstddef>

namespace floret {

/// Of one ZeroMQ frame, and so of an envelope or a record. A larger one closes its connection.
constexpr std::size_t max_frame_bytes = 1U << 20U;

}  // namespace floret
