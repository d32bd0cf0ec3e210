#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace floret {

/// The file that keeps one quantized matrix from one load to the next.
class PackedCache {
public:
  /// `edition` tells what the matrix was made from. A file of another edition is not used.
  PackedCache(std::filesystem::path file, std::string edition);

  /// What the file of so large a matrix takes of the disk, at most.
  static std::uint64_t disk_bytes(std::size_t matrix_bytes);
  /// Whether it looks whole. Only `load` can tell for sure.
  static bool holds(const std::filesystem::path& file, std::size_t matrix_bytes);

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
