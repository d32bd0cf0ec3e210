#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace floret {

/// The file that keeps one quantized matrix from one load to the next.
class PackedCache {
public:
  /// `edition` tells what the matrix was made from. A file of another edition is not used.
  PackedCache(const std::filesystem::path& name, std::string edition);

  /// Fills `matrix`. Leaves it zeroed if the file is missing, damaged or outdated.
  [[nodiscard]] bool load(std::span<std::byte> matrix) const;
  /// Does nothing on a disk that is nearly full, or that cannot be written.
  void save(std::span<const std::byte> matrix) const;

private:
  std::size_t seal(std::span<const std::byte> matrix) const;

  std::filesystem::path file_;
  std::string edition_;
};

}  // namespace floret
