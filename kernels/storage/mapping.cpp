#include "kernels/storage/mapping.hpp"

#include <algorithm>
#include <cstdint>

#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/units.hpp"

namespace floret {

constexpr std::size_t huge_page_bytes = 2U << 20U;

std::size_t system_page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::shared_ptr<std::byte> reserve_memory(std::size_t bytes, PageSize pages) {
  const std::size_t length = bytes + huge_page_bytes;
  void* const base = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) {
    fail(Fault::internal, "cannot reserve {} of memory: {}", format_size(bytes),
         system_error_text());
  }
  void* start = base;
  std::size_t space = length;
  std::align(huge_page_bytes, bytes, start, space);
  // Only advice: a system without huge pages refuses it, and works all the same.
  madvise(start, bytes, pages == PageSize::huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return {static_cast<std::byte*>(start), [base, length](std::byte*) { munmap(base, length); }};
}

void read_ahead(std::span<std::byte> range) {
  // Linux cuts each request to the disk's read-ahead size, which is this by default.
  constexpr std::size_t request_bytes = 128U << 10U;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(range.data()) % system_page_bytes();
  const std::span pages(range.data() - lead, lead + range.size());
  for (std::size_t done = 0; done < pages.size(); done += request_bytes) {
    madvise(&pages[done], std::min(request_bytes, pages.size() - done), MADV_WILLNEED);
  }
}

void release_memory(std::span<std::byte> range) {
  const std::size_t page = system_page_bytes();
  void* start = range.data();
  std::size_t space = range.size();
  if (std::align(page, page, start, space)) madvise(start, space / page * page, MADV_DONTNEED);
}

}  // namespace floret
