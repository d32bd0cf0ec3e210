#include "kernels/loading/packed_cache.hpp"

#include <algorithm>
#include <fstream>

#include "runtime/base/environment.hpp"
#include "runtime/base/log.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

/// It changes with the layout of groups, and with the quantizer's choices.
constexpr const char* format_folder = "packed-1";
constexpr std::uintmax_t disk_to_spare = 1U << 30U;

}  // namespace

PackedCache::PackedCache(const fs::path& name, std::string edition)
    : file_(cache_home() / format_folder / name), edition_(std::move(edition)) {}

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
