// What Linux says of the memory that is free, and of this process's own.
#include <algorithm>
#include <fstream>
#include <limits>

#include "runtime/placement/memory.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

/// The number that follows `label` in a file, or that starts it.
std::optional<std::uint64_t> read_number(const fs::path& file, std::string_view label = {}) {
  std::ifstream in(file);
  for (std::string word; !label.empty() && in >> word && word != label;) {
  }
  std::uint64_t number = 0;
  return in >> number ? std::optional(number) : std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* reclaimable;  // Its name in memory.stat.
};

constexpr CgroupFiles cgroup_v2{"sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"};
constexpr CgroupFiles cgroup_v1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_inactive_file"};

std::uint64_t headroom(const fs::path& root, const CgroupFiles& files, fs::path group) {
  std::uint64_t least = unlimited;
  for (;; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group;
    if (const auto limit = read_number(folder / files.limit)) {
      const std::uint64_t cached =
          read_number(folder / "memory.stat", files.reclaimable).value_or(0);
      const std::uint64_t used = std::max(read_number(folder / files.usage).value_or(0), cached);
      least = std::min(least, *limit - std::min(*limit, used - cached));
    }
    if (group.empty()) return least;
  }
}

}  // namespace

std::uint64_t free_memory(const fs::path& root) {
  const auto available_kib = read_number(root / "proc/meminfo", "MemAvailable:");
  std::uint64_t least = available_kib ? *available_kib * 1024 : unlimited;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_v2 = line.starts_with("0::");
    if (!is_v2 && line.find(":memory:") == std::string::npos) continue;
    const fs::path group = line.substr(line.find(':', line.find(':') + 1) + 1);
    least = std::min(least, headroom(root, is_v2 ? cgroup_v2 : cgroup_v1, group.relative_path()));
  }
  return least;
}

std::uint64_t resident_memory() {
  return read_number("/proc/self/status", "VmRSS:").value_or(0) * 1024;
}

}  // namespace floret
