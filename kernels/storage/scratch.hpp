#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "kernels/storage/panels.hpp"

namespace floret {

/// Working memory that grows to the most that was taken between two resets, and is then reused.
class Scratch {
public:
  /// Uninitialised rows, each with room for whole panels. They last until the next reset.
  Rows take(int rows, int width);
  void reset();

private:
  std::vector<std::shared_ptr<std::byte>> regions_;  ///< Only the last still hands out memory.
  std::size_t capacity_ = 0;
  std::size_t used_ = 0;
};

}  // namespace floret
