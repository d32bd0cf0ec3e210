#pragma once

#include <memory>
#include <utility>
#include <vector>

namespace floret {

/// Keeps part of the disk cache from every process's eviction, until its last copy is gone.
using DiskHold = std::shared_ptr<void>;

inline DiskHold hold_all(std::vector<DiskHold> holds) {
  return std::make_shared<std::vector<DiskHold>>(std::move(holds));
}

}  // namespace floret
