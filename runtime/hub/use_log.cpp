#include "runtime/hub/use_log.hpp"

#include <algorithm>
#include <cerrno>
#include <tuple>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/rounding.hpp"
#include "runtime/hub/waiting.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;
using Stamp = std::int64_t;

/// So many bytes share one time of use.
constexpr std::uint64_t stretch_bytes = 256U << 10U;
/// A promise locks the bytes that lie this far beyond those that a hold does.
constexpr std::uint64_t promise_offset = 1ULL << 61U;
constexpr Duration patience_with_eviction = 2min;

std::uint64_t stretches_up_to(std::uint64_t end) { return divide_up(end, stretch_bytes); }

void stamp(const Descriptor& log, const RangeSet& bytes) {
  const Stamp now = std::chrono::system_clock::now().time_since_epoch() / 1ns;
  for (const auto& [begin, end] : bytes.ranges()) {
    const std::uint64_t first = begin / stretch_bytes;
    const std::vector<Stamp> stamps(stretches_up_to(end) - first, now);
    // A time that is lost only changes the order of eviction.
    std::ignore = ::pwrite(log.get(), stamps.data(), stamps.size() * sizeof now,
                           static_cast<off_t>(first * sizeof now));
  }
}

/// The locked bytes, counted from `offset`. The system names one lock at a time.
RangeSet find_locks(const Descriptor& log, std::uint64_t offset) {
  RangeSet locked;
  std::vector<ByteRange> unknown{{offset, offset + promise_offset}};
  while (!unknown.empty()) {
    const ByteRange range = unknown.back();
    unknown.pop_back();
    struct flock found = lock_on(range, F_WRLCK);
    if (range.size() == 0 || ::fcntl(log.get(), F_OFD_GETLK, &found) != 0) continue;
    if (found.l_type == F_UNLCK) continue;
    const std::uint64_t begin = std::max<std::uint64_t>(found.l_start, range.begin);
    const std::uint64_t end = found.l_len == 0
                                  ? range.end
                                  : std::min<std::uint64_t>(found.l_start + found.l_len, range.end);
    locked.add({begin - offset, end - offset});
    unknown.insert(unknown.end(), {{range.begin, begin}, {end, range.end}});
  }
  return locked;
}

struct Holding {
  Holding(Descriptor locked, RangeSet held) : log(std::move(locked)), bytes(std::move(held)) {
    stamp(log, bytes);
  }
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;
  ~Holding() { stamp(log, bytes); }

  Descriptor log;
  RangeSet bytes;
};

}  // namespace

DiskHold UseLog::hold(const RangeSet& bytes) const {
  return std::make_shared<Holding>(share(bytes, 0), bytes);
}

DiskHold UseLog::promise(const RangeSet& bytes) const {
  return std::make_shared<Descriptor>(share(bytes, promise_offset));
}

RangeSet UseLog::promised() const { return find_locks(open(), promise_offset); }

std::vector<UseLog::Idle> UseLog::idle(std::uint64_t size) const {
  const Descriptor log = open();
  std::vector<Stamp> stamps(stretches_up_to(size));
  std::ignore = ::pread(log.get(), stamps.data(), stamps.size() * sizeof(Stamp), 0);
  const RangeSet held = find_locks(log, 0);
  std::vector<Idle> idle;
  for (std::size_t first = 0, end = 0; first < stamps.size(); first = end) {
    while (end < stamps.size() && stamps[end] == stamps[first]) ++end;
    for (const ByteRange& range : held.gaps({first * stretch_bytes, end * stretch_bytes})) {
      idle.push_back({range, stamps[first]});
    }
  }
  return idle;
}

Descriptor UseLog::seize(ByteRange range) const {
  Descriptor log = open();
  struct flock request = lock_on(range, F_WRLCK);
  return ::fcntl(log.get(), F_OFD_SETLK, &request) == 0 ? std::move(log) : Descriptor();
}

Descriptor UseLog::open() const {
  std::error_code shows_as_no_log;
  std::filesystem::create_directories(file_.parent_path(), shows_as_no_log);
  Descriptor log(::open(file_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  // Whoever may only read a cache can still hold parts of it.
  if (!log) log = Descriptor(::open(file_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!log && (errno == EMFILE || errno == ENFILE)) {
    fail(Fault::internal, "cannot open {}: {}", file_.string(), system_error_text());
  }
  return log;
}

Descriptor UseLog::share(const RangeSet& bytes, std::uint64_t offset) const {
  Descriptor log = open();
  const Time deadline = Clock::now() + patience_with_eviction;
  for (const auto& [begin, end] : bytes.ranges()) {
    struct flock request = lock_on({offset + begin, offset + end}, F_RDLCK);
    while (::fcntl(log.get(), F_OFD_SETLK, &request) != 0 && errno == EAGAIN) {
      if (Clock::now() > deadline) {
        fail(Fault::busy, "another process has locked {} for {}; end it if it is frozen",
             file_.string(), format_duration(patience_with_eviction));
      }
      pause_for(5ms, {});
    }
  }
  return log;
}

}  // namespace floret
