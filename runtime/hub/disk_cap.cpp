#include "runtime/hub/disk_cap.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include <sys/stat.h>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/hub/model_cache.hpp"
#include "runtime/hub/waiting.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr const char* packed_uses = "uses";
constexpr Duration patience_with_others = std::chrono::minutes(2);
/// An eviction frees less than was counted if someone has begun to use the bytes meanwhile.
constexpr int most_rounds = 8;

/// Something that could be evicted.
struct Spare {
  UseLog uses;
  UseLog::Idle idle;
  std::uint64_t bytes;
  std::function<void()> discard;
};

/// What the cache holds at one moment.
class Census {
public:
  Census() {
    walk(ModelCache::home(), [&](const fs::path& within, const Entry& entry) {
      // Holes would also appear in whatever else is linked to the file.
      if (!S_ISREG(entry.st_mode) || entry.st_nlink > 1) return;
      if (const auto copy = ModelCache::copy_at(within)) add_copy(*copy, taken_by(entry));
    });
    std::map<fs::path, std::uint64_t> packed;
    walk(packed_home(), [&](const fs::path& within, const Entry& entry) {
      if (std::distance(within.begin(), within.end()) != 3) return;
      packed[within.parent_path()] += within.filename() == packed_uses ? 0 : taken_by(entry);
    });
    for (const auto& [folder, bytes] : packed) add_packed(packed_home() / folder, bytes);
    std::ranges::sort(spares_, {}, [](const Spare& spare) { return spare.idle.since; });
  }

  /// As `du` counts, and with what is about to be written.
  std::uint64_t taken() const { return taken_; }

  std::uint64_t in_use() const {
    std::uint64_t spare_bytes = 0;
    for (const Spare& spare : spares_) spare_bytes += spare.bytes;
    return taken_ - std::min(taken_, spare_bytes);
  }

  /// Returns how much it freed.
  std::uint64_t evict_down_to(std::uint64_t limit) const {
    std::uint64_t freed = 0;
    for (const Spare& spare : spares_) {
      if (taken_ <= limit + freed) break;
      if (const Descriptor seized = spare.uses.seize(spare.idle.range)) {
        spare.discard();
        freed += spare.bytes;
      }
    }
    if (freed > 0) log::info("evicted {} from the cache, for max_disk", format_size(freed));
    return freed;
  }

private:
  using Entry = struct stat;

  static std::uint64_t taken_by(const Entry& entry) {
    return static_cast<std::uint64_t>(entry.st_blocks) * S_BLKSIZE;
  }

  /// Follows no link, so it never leads out of the cache.
  template <class Visit>
  void walk(const fs::path& home, Visit visit) {
    std::error_code ends_the_walk;
    for (fs::recursive_directory_iterator each(home, ends_the_walk), end; each != end;
         each.increment(ends_the_walk)) {
      Entry entry{};
      if (::lstat(each->path().c_str(), &entry) != 0) continue;
      taken_ += taken_by(entry);
      visit(each->path().lexically_relative(home), entry);
    }
  }

  void add_copy(const PartialFile& copy, std::uint64_t on_disk) {
    // In this order, so that a download which ends meanwhile shows in one of the two.
    RangeSet expected = copy.uses().promised();
    const auto record = copy.record();
    if (record) {
      for (const ByteRange& range : record->held.ranges()) expected.add(range);
    }
    taken_ += std::max(expected.size(), on_disk) - on_disk;
    std::error_code counts_as_empty;
    const std::uint64_t size = fs::file_size(copy.path(), counts_as_empty);
    for (const UseLog::Idle& idle : copy.uses().idle(counts_as_empty ? 0 : size)) {
      // Without its record, a copy is of no use to anyone.
      const std::uint64_t bytes =
          record ? record->held.size_within(idle.range) : std::min(on_disk, idle.range.size());
      if (!record) on_disk -= bytes;
      spares_.push_back({copy.uses(), idle, bytes, [copy, idle] { copy.discard(idle.range); }});
    }
  }

  void add_packed(const fs::path& folder, std::uint64_t on_disk) {
    const UseLog uses = uses_of_packed(folder);
    taken_ += std::max(uses.promised().size(), on_disk) - on_disk;
    const auto discard = [folder] {
      std::error_code shows_in_the_next_census;
      for (const auto& file : fs::directory_iterator(folder, shows_in_the_next_census)) {
        if (file.path().filename() != packed_uses) fs::remove(file, shows_in_the_next_census);
      }
    };
    for (const UseLog::Idle& idle : uses.idle(1)) {
      if (idle.range.begin == 0) spares_.push_back({uses, idle, on_disk, discard});
    }
  }

  std::uint64_t taken_ = 0;
  std::vector<Spare> spares_;
};

/// Two processes that made room at once would count on the same bytes.
Descriptor take_turn_at_evicting(std::stop_token stop) {
  return take_turn(cache_home() / "eviction.lock", {0, 1}, patience_with_others, std::move(stop));
}

}  // namespace

// The number changes with the layout of groups, and with the quantizer's choices.
fs::path packed_home() { return cache_home() / "packed-2"; }

UseLog uses_of_packed(const fs::path& folder) { return UseLog(folder / packed_uses); }

void DiskCap::check(std::uint64_t bytes, const std::string& what) const {
  if (!limit_ || bytes <= *limit_) return;
  refuse("{} would take {} of the disk, and max_disk is {}; raise it, or take fewer blocks", what,
         format_size(bytes), format_size(*limit_));
}

DiskHold DiskCap::reserve(std::span<const Write> writes, const std::string& activity,
                          std::stop_token stop) const {
  const Descriptor turn = limit_ ? take_turn_at_evicting(std::move(stop)) : Descriptor();
  std::vector<DiskHold> promises;
  for (const auto& [place, bytes] : writes) promises.push_back(place.promise(bytes));
  for (int round = 0; limit_; ++round) {
    const Census census;
    if (census.taken() <= *limit_) break;
    if (census.in_use() > *limit_ || round == most_rounds) {
      refuse(
          "{} would bring what running processes use of {} to {}, and max_disk is {}; raise it, "
          "take fewer blocks, or stop another node",
          activity, cache_home().string(),
          format_size(round == most_rounds ? census.taken() : census.in_use()),
          format_size(*limit_));
    }
    census.evict_down_to(*limit_);
  }
  return hold_all(std::move(promises));
}

void DiskCap::trim() const {
  if (!limit_) return;
  const Descriptor turn = take_turn_at_evicting({});
  for (int round = 0; round < most_rounds && Census().evict_down_to(*limit_) > 0;) ++round;
}

}  // namespace floret
