#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

namespace floret {

/// The bytes [begin, end) of a file.
struct ByteRange {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
  bool operator==(const ByteRange&) const = default;
};

/// Maps a range, read-only, until the last copy of the result is gone. Refuses a file too short.
std::shared_ptr<std::byte> map_range(const std::filesystem::path& path, ByteRange range);

std::string read_range(const std::filesystem::path& path, ByteRange range);

}  // namespace floret
