#include "runtime/checkpoint/byte_range.hpp"

#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/checkpoint/unreadable.hpp"

namespace floret {
namespace {

// Touching a mapped page past the end of its file would kill the process.
Descriptor open_holding(const std::filesystem::path& path, ByteRange range) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    throw Unreadable(path, system_error_text());
  }
  if (std::cmp_less(status.st_size, range.end)) {
    refuse("{} is truncated: it has {} bytes and needs at least {}", path.string(), status.st_size,
           range.end);
  }
  return file;
}

}  // namespace

std::shared_ptr<std::byte> map_range(const std::filesystem::path& path, ByteRange range) {
  if (range.size() == 0) return nullptr;
  const Descriptor file = open_holding(path, range);
  const std::uint64_t lead = range.begin % static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t length = lead + range.size();
  void* pages = ::mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file.get(),
                       static_cast<off_t>(range.begin - lead));
  if (pages == MAP_FAILED) {
    fail(Fault::internal, "cannot map {}: {}", path.string(), system_error_text());
  }
  return {static_cast<std::byte*>(pages) + lead,
          [pages, length](std::byte*) { ::munmap(pages, length); }};
}

std::string read_range(const std::filesystem::path& path, ByteRange range) {
  if (range.size() == 0) return {};
  const Descriptor file = open_holding(path, range);
  std::string bytes(range.size(), '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::pread(file.get(), &bytes[done], bytes.size() - done,
                                  static_cast<off_t>(range.begin + done));
    if (count <= 0) {
      throw Unreadable(path, count == 0 ? "it shrank" : system_error_text());
    }
    done += static_cast<std::size_t>(count);
  }
  return bytes;
}

}  // namespace floret
