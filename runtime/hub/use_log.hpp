#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/checkpoint/disk_hold.hpp"
#include "runtime/hub/range_set.hpp"

namespace floret {

/// Tells every process which bytes of one cached thing are in use, which are about to be written,
/// and when each was last used. The first two are locks on the log's file, so they end with their
/// process; the times are its content. Where that file cannot be made, nothing is told.
class UseLog {
public:
  /// Bytes that nobody holds.
  struct Idle {
    ByteRange range;
    std::int64_t since = 0;  ///< Nanoseconds of the system clock.
  };

  explicit UseLog(std::filesystem::path file) : file_(std::move(file)) {}

  /// The bytes count as used now, and again when the hold ends.
  [[nodiscard]] DiskHold hold(const RangeSet& bytes) const;
  /// Has these bytes count as if they were on the disk already.
  [[nodiscard]] DiskHold promise(const RangeSet& bytes) const;

  RangeSet promised() const;
  /// They may reach a little beyond `size`.
  std::vector<Idle> idle(std::uint64_t size) const;
  /// Keeps holders waiting until the result is closed. Nothing if there is one already.
  [[nodiscard]] Descriptor seize(ByteRange range) const;

private:
  Descriptor open() const;
  Descriptor share(const RangeSet& bytes, std::uint64_t offset) const;

  std::filesystem::path file_;
};

}  // namespace floret
