#pragma once

#include <memory>

namespace floret {

/// Gives something back when its last copy is dropped.
using Lease = std::shared_ptr<void>;

}  // namespace floret
