#include "runtime/hub/hub_repository.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/base/log.hpp"
#include "runtime/base/parallel.hpp"
#include "runtime/hub/disk_cap.hpp"
#include "runtime/hub/download.hpp"
#include "runtime/hub/model_cache.hpp"
#include "runtime/hub/waiting.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t peeks_at_once = 12;
constexpr Duration patience_with_others = std::chrono::minutes(2);

void forget_if_too_large(const PartialFile& copy) {
  const auto record = copy.record();
  std::error_code stays;
  if (record && record->size > default_read_limit) fs::remove(copy.path(), stays);
}

class HubRepository final : public Repository {
public:
  HubRepository(HubId id, HubSettings settings, std::stop_token stop, CacheOptions options)
      : id_(std::move(id)),
        stop_(std::move(stop)),
        options_(std::move(options)),
        cache_(id_.name, settings.hub_cache),
        hub_(std::move(settings)),
        cached_commit_(cache_.commit_of(id_.revision)),
        commit_(settle_commit()),
        remote_(hub_, id_, commit_) {}

  std::string name() const override { return id_.name; }
  std::string revision() const override { return commit_; }
  std::optional<std::uint64_t> max_disk() const override { return options_.max_disk; }

  std::string describe(const std::string& file) const override {
    const std::scoped_lock lock(mutex_);
    const auto doubt = doubts_.find(file);
    if (doubt == doubts_.end()) return fmt::format("{}/{}", id_.name, file);
    return fmt::format("{}/{} ({})", id_.name, file, doubt->second);
  }

  std::optional<std::uint64_t> size(const std::string& file) override {
    if (!stays_inside(file)) refuse("'{}' is not a file within {}", file, id_.name);
    if (const auto whole = cache_.whole(commit_, file)) return fs::file_size(*whole);
    if (const auto record = cache_.partial(commit_, file).record()) return record->size;
    // A mirror may have gained the file since, so ask again when the Hub is being asked anyway.
    if (!resolved_by_hub_ && cache_.known_absent(commit_, file)) return std::nullopt;
    return ask_for_size(file);
  }

  std::optional<std::string> read(const std::string& file) override try {
    return Repository::read(file);
  } catch (const Error&) {
    // A file that is too large is never fetched, so nothing else would correct a false size.
    if (stays_inside(file)) forget_if_too_large(cache_.partial(commit_, file));
    throw;
  }

  std::vector<std::string> list() override {
    if (offline() || unreachable_) return {};
    try {
      return remote_.list(stop_);
    } catch (const Error&) {
      check_not_stopped(stop_);
      return {};
    }
  }

  DiskHold fetch(std::span<const FileRange> parts) override {
    DiskHold held = hold(parts);
    const std::vector<Shortfall> shortfalls = find_shortfalls(parts);
    if (shortfalls.empty()) return held;
    check_online(shortfalls.front().part.file);
    try {
      const DiskHold room = make_room(shortfalls);
      download(remote_, shortfalls, {id_.name, options_.on_download}, stop_);
    } catch (const RangesIgnored&) {
      fetch_whole_files(shortfalls);
    }
    return held;
  }

  DiskHold hold(std::span<const FileRange> parts) override {
    std::vector<DiskHold> holds;
    for (const auto& [file, ranges] : in_own_cache(parts)) {
      holds.push_back(cache_.partial(commit_, file).uses().hold(ranges));
    }
    return hold_all(std::move(holds));
  }

  CacheShare share_of_cache(std::span<const FileRange> parts) override {
    CacheShare share;
    for (const auto& [file, ranges] : in_own_cache(parts)) share.bytes += ranges.size();
    for (const Shortfall& gap : find_shortfalls(parts)) share.missing += gap.part.range.size();
    return share;
  }

  // Whoever has the model open would need these again to restart.
  std::string read_part(const FileRange& part) override {
    const FileRange from_the_start{part.file, {0, part.range.end}};
    DiskHold held = hold({&from_the_start, 1});
    std::string content = Repository::read_part(part);
    const std::scoped_lock lock(mutex_);
    beginnings_[part.file] = std::move(held);
    return content;
  }

  fs::path local_path(const std::string& file) override {
    return cache_.whole(commit_, file).value_or(cache_.partial(commit_, file).path());
  }

  std::vector<std::string> peek(std::span<const FileRange> parts) override {
    std::vector<std::string> contents(parts.size());
    try {
      run_in_parallel(parts.size(), peeks_at_once, stop_, [&](std::size_t i, std::stop_token stop) {
        contents[i] = peek_at(parts[i], stop);
      });
    } catch (const RangesIgnored&) {
      for (std::size_t i = 0; i < parts.size(); ++i) contents[i] = Repository::read_part(parts[i]);
    }
    return contents;
  }

  std::string remember(const std::string& key,
                       const std::function<std::string()>& compute) override {
    const fs::path note = cache_.note(commit_, key);
    const Descriptor turn = take_turn(note.string() + ".lock", {0, 1}, patience_with_others, stop_);
    std::error_code counts_as_absent;
    if (fs::exists(note, counts_as_absent)) return read_file(note);
    std::string value = compute();
    write_if_possible(note, value);
    return value;
  }

private:
  bool offline() const { return hub_.settings().offline; }

  void check_online(const std::string& file) const {
    if (!offline()) return;
    refuse("the part of {} that is needed is not cached, and HF_HUB_OFFLINE is set; unset it once",
           describe(file));
  }

  std::string settle_commit() {
    if (cached_commit_ && (offline() || is_commit(id_.revision))) return *cached_commit_;
    if (offline()) {
      refuse("{}@{} is neither a folder nor cached, and HF_HUB_OFFLINE is set; unset it once",
             id_.name, id_.revision);
    }
    if (is_commit(id_.revision)) return id_.revision;
    try {
      const Patience patience = cached_commit_ ? Patience::brief : Patience::full;
      std::string commit = resolve_revision(hub_, id_, patience, stop_);
      cache_.set_commit_of(id_.revision, commit);
      resolved_by_hub_ = true;
      return commit;
    } catch (const Error& error) {
      if (!cached_commit_) throw;
      do_without_hub(error);
      return *cached_commit_;
    }
  }

  void do_without_hub(const Error& error) {
    check_not_stopped(stop_);
    if (!unreachable_.exchange(true)) log::warn("using the cached copy: {}", error.what());
  }

  /// Takes a file as missing, and keeps the reason to doubt that for any message that names it.
  std::nullopt_t presume_missing(const std::string& file, const char* doubt) {
    const std::scoped_lock lock(mutex_);
    doubts_[file] = doubt;
    return std::nullopt;
  }

  std::optional<std::uint64_t> ask_for_size(const std::string& file) {
    static constexpr const char* no_hub = "not cached, and the Hub cannot be reached";
    if (offline()) return presume_missing(file, "not cached, and HF_HUB_OFFLINE is set");
    if (unreachable_) return presume_missing(file, no_hub);
    const bool cache_may_do = cached_commit_ && !resolved_by_hub_;
    RemoteModel::Lookup found;
    try {
      found = remote_.look_up(file, cache_may_do ? Patience::brief : Patience::full, stop_);
    } catch (const Error& error) {
      if (!cache_may_do || error.fault() == Fault::mistake) throw;
      do_without_hub(error);
      return presume_missing(file, no_hub);
    }
    if (found.denied) return presume_missing(file, "HTTP 403; if it exists, check HF_TOKEN");
    if (found.size) {
      cache_.partial(commit_, file).create(*found.size);
    } else if (cache_.commit_of(commit_)) {  // Otherwise it may be the commit that is missing.
      cache_.set_absent(commit_, file);
    }
    return found.size;
  }

  std::uint64_t required_size(const std::string& file) {
    const auto bytes = size(file);
    if (!bytes) refuse("{} is missing", describe(file));
    return *bytes;
  }

  std::map<std::string, RangeSet> in_own_cache(std::span<const FileRange> parts) const {
    std::map<std::string, RangeSet> files;
    for (const auto& [file, range] : parts) files[file].add(range);
    std::erase_if(files,
                  [&](const auto& file) { return cache_.whole(commit_, file.first).has_value(); });
    return files;
  }

  std::vector<Shortfall> find_shortfalls(std::span<const FileRange> parts) {
    std::vector<Shortfall> shortfalls;
    for (const auto& [file, ranges] : in_own_cache(parts)) {
      required_size(file);  // Makes the copy anew if someone has removed it.
      const PartialFile copy = cache_.partial(commit_, file);
      const RangeSet held = copy.record().value_or(PartialFile::Record{}).held;
      for (const ByteRange& range : ranges.ranges()) {
        for (const ByteRange& gap : held.gaps(range)) shortfalls.push_back({copy, {file, gap}});
      }
    }
    return shortfalls;
  }

  DiskHold make_room(std::span<const Shortfall> shortfalls) const {
    std::map<std::string, RangeSet> files;
    for (const auto& [copy, part] : shortfalls) files[part.file].add(part.range);
    std::vector<DiskCap::Write> writes;
    writes.reserve(files.size());
    for (const auto& [file, bytes] : files) {
      writes.push_back({cache_.partial(commit_, file).uses(), bytes});
    }
    return DiskCap(options_.max_disk).reserve(writes, "downloading " + id_.name, stop_);
  }

  void fetch_whole_files(std::span<const Shortfall> shortfalls) {
    std::vector<Shortfall> files;
    std::vector<DiskHold> holds;
    for (const auto& [copy, part] : shortfalls) {
      if (!files.empty() && files.back().part.file == part.file) continue;
      log::info("{} ignores byte ranges; fetching all of {}", hub_.settings().endpoint, part.file);
      files.push_back({copy, {part.file, {0, required_size(part.file)}}});
      holds.push_back(hold({&files.back().part, 1}));
    }
    holds.push_back(make_room(files));
    download_whole(remote_, files, {id_.name, options_.on_download}, stop_);
  }

  std::string peek_at(const FileRange& part, std::stop_token stop) {
    if (find_shortfalls({&part, 1}).empty()) return Repository::read_part(part);
    check_online(part.file);
    std::string content;
    remote_.stream(
        part, required_size(part.file), [&](std::string_view bytes) { content += bytes; }, stop);
    return content;
  }

  HubId id_;
  std::stop_token stop_;
  CacheOptions options_;
  ModelCache cache_;
  HubClient hub_;
  std::optional<std::string> cached_commit_;
  bool resolved_by_hub_ = false;
  std::atomic<bool> unreachable_ = false;
  std::string commit_;
  RemoteModel remote_;

  mutable std::mutex mutex_;
  std::map<std::string, std::string> doubts_;
  std::map<std::string, DiskHold> beginnings_;
};

}  // namespace

std::shared_ptr<Repository> open_on_hub(const HubId& id, HubSettings settings, std::stop_token stop,
                                        CacheOptions cache) {
  return std::make_shared<HubRepository>(id, std::move(settings), std::move(stop),
                                         std::move(cache));
}

}  // namespace floret
