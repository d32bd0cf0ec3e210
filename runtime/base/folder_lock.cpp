#include "runtime/base/folder_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "runtime/base/error.hpp"

namespace floret {

namespace fs = std::filesystem;

std::optional<Descriptor> lock_folder(const fs::path& folder) {
  Descriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock || ::access(folder.c_str(), W_OK) != 0) {
    refuse("cannot write to {}: {}", folder.string(), system_error_text());
  }
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return lock;
}

void remove_drafts(const fs::path& folder) {
  std::error_code harmless;
  for (const auto& entry : fs::directory_iterator(folder, harmless)) {
    if (is_draft(entry.path())) fs::remove(entry.path(), harmless);
  }
}

}  // namespace floret
