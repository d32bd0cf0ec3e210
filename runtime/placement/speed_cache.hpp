#pragma once

#include <filesystem>
#include <optional>

#include "runtime/wire/record.hpp"

namespace floret {

/// A node's measured speed, kept for each model, arithmetic and thread count.
class SpeedCache {
public:
  SpeedCache(const ModelCard& model, const Arithmetic& arithmetic, int threads);

  /// Nothing if it was never measured, or the file is damaged.
  std::optional<float> load() const;
  /// A cache that cannot be written is only a missed saving.
  void save(float blocks_per_second) const;

private:
  std::filesystem::path file_;
};

}  // namespace floret
