#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "runtime/hub/use_log.hpp"

namespace floret {

/// Has a folder for each model, and in that one for each block's packed matrices.
std::filesystem::path packed_home();

/// Such a block's folder is held as a whole, by its first byte, and evicted as a whole.
UseLog uses_of_packed(const std::filesystem::path& folder);

/// One limit on what downloads and packed matrices take of the disk, whichever processes wrote
/// them. It is kept by evicting what nobody holds, least recently used first.
class DiskCap {
public:
  struct Write {
    UseLog place;
    RangeSet bytes;
  };

  /// Without a limit nothing is ever evicted.
  explicit DiskCap(std::optional<std::uint64_t> limit) : limit_(limit) {}

  /// Refuses what would exceed it even in an empty cache. `what` reads as "blocks 0:8 of gpt2".
  void check(std::uint64_t bytes, const std::string& what) const;
  /// Makes room, which is the caller's for as long as it keeps the result. If there cannot be
  /// enough, it evicts nothing and refuses. `activity` reads as "downloading gpt2".
  [[nodiscard]] DiskHold reserve(std::span<const Write> writes, const std::string& activity,
                                 std::stop_token stop) const;
  /// Gets as near to the limit as it can.
  void trim() const;

private:
  std::optional<std::uint64_t> limit_;
};

}  // namespace floret
