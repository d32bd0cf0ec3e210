#include "kernels/loading/packed_cache.hpp"

#include <algorithm>
#include <fstream>

#include "runtime/base/log.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t disk_to_spare = 1U << 30U;
constexpr std::uint64_t disk_block_bytes = 4096;

}  // namespace

PackedCache::PackedCache(fs::path file, std::string edition)
    : file_(std::move(file)), edition_(std::move(edition)) {}

std::uint64_t PackedCache::disk_bytes(std::size_t matrix_bytes) {
  return (matrix_bytes / disk_block_bytes + 2) * disk_block_bytes;
}

bool PackedCache::holds(const fs::path& file, std::size_t matrix_bytes) {
  std::error_code counts_as_absent;
  return fs::file_size(file, counts_as_absent) == sizeof(std::size_t) + matrix_bytes;
}

bool PackedCache::load(std::span<std::byte> matrix) const {
  std::ifstream in(file_, std::ios::binary);
  std::size_t stored_seal = 0;
  if (!in.read(reinterpret_cast<char*>(&stored_seal), sizeof stored_seal)) return false;
  in.read(reinterpret_cast<char*>(matrix.data()), std::ssize(matrix));
  if (in && stored_seal == seal(matrix)) return true;
  std::ranges::fill(matrix, std::byte{});
  return false;
}

// In place, so that a killed process leaves no draft behind. The seal exposes half a file.
void PackedCache::save(std::span<const std::byte> matrix) const {
  std::error_code error;
  fs::create_directories(file_.parent_path(), error);
  const std::uintmax_t room = fs::space(file_.parent_path(), error).available;
  if (!error && room >= matrix.size() + disk_to_spare) {
    const std::size_t sealed = seal(matrix);
    std::ofstream out(file_, std::ios::binary);
    out.write(reinterpret_cast<const char*>(&sealed), sizeof sealed);
    out.write(reinterpret_cast<const char*>(matrix.data()), std::ssize(matrix));
    if (out.flush()) return;
  }
  log::debug("cannot keep {}: its disk is nearly full, or cannot be written", file_.string());
}

std::size_t PackedCache::seal(std::span<const std::byte> matrix) const {
  const std::hash<std::string_view> hash;
  return hash(edition_) ^ hash({reinterpret_cast<const char*>(matrix.data()), matrix.size()});
}

}  // namespace floret
