#pragma once

#include <span>
#include <vector>

#include "runtime/cache/ragged_input.hpp"

namespace floret {

/// Everything that has gone into one range of blocks, from which its cache can be built again.
class ReplayLog {
public:
  explicit ReplayLog(int rows) : rows_(rows) {}

  /// Forgets whatever those rows held from their positions on.
  void record(const RaggedInput& input);
  /// Row i becomes a copy of row sources[i]. The copies share their tensors.
  void reorder(std::span<const int> sources);
  /// Every row, from position 0.
  RaggedInput history() const;

private:
  struct Row {
    std::vector<Tensor> pieces;
    std::int64_t length = 0;

    void truncate(std::int64_t to);
  };

  std::vector<Row> rows_;
};

}  // namespace floret
