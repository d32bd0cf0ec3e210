#include "runtime/experts/expert_store.hpp"

#include <ranges>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/folder_lock.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/checkpoint/checked_file.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t format_version = 1;
constexpr std::size_t files_kept = 3;
constexpr std::string_view whole_ending = ".safetensors";
constexpr std::string_view damaged_ending = ".damaged";

std::optional<ExpertUid> read_uid(const std::string& name) try {
  return ExpertUid::parse(name);
} catch (const Error&) {
  return std::nullopt;
}

/// Nothing if there is no such folder.
fs::directory_iterator entries_of(const fs::path& folder) {
  std::error_code error;
  fs::directory_iterator entries(folder, error);
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory)
    refuse("cannot read {}: {}", folder.string(), error.message());
  return entries;
}

/// An expert's files with this ending, by their numbers. Each save takes a higher one, even when
/// a damaged file has set the expert's updates back.
std::map<std::uint64_t, fs::path> files_in(const fs::path& folder, std::string_view ending) {
  std::map<std::uint64_t, fs::path> files;
  for (const auto& entry : entries_of(folder)) {
    const auto number = as_number<std::uint64_t>(entry.path().stem().native());
    if (number && entry.path().extension() == ending) files[*number] = entry.path();
  }
  return files;
}

std::uint64_t last_number(const fs::path& folder, std::string_view ending) {
  const auto files = files_in(folder, ending);
  return files.empty() ? 0 : files.rbegin()->first;
}

/// Makes a folder's new names outlast a power cut. Some file systems have no way to.
void sync_folder(const fs::path& folder) {
  const Descriptor handle(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!handle || (::fsync(handle.get()) != 0 && errno != EINVAL))
    fail(Fault::internal, "cannot write {}: {}", folder.string(), system_error_text());
}

/// Gives nothing for a damaged file, and says so in the log.
std::optional<ExpertState> read_state(const fs::path& file) try {
  CheckedFile contents = CheckedFile::read(file, format_version);
  const auto updates = as_number<std::uint64_t>(contents.metadata["updates"]);
  if (!updates) throw CheckedFile::Damaged("it is not an expert's checkpoint");
  return ExpertState{*updates, std::move(contents.tensors)};
} catch (const CheckedFile::Damaged& damage) {
  log::warn("{} is damaged: {}", file.string(), damage.what());
  return std::nullopt;
}

}  // namespace

std::set<ExpertUid> saved_uids(const fs::path& folder) {
  std::set<ExpertUid> uids;
  for (const auto& entry : entries_of(folder)) {
    const auto uid = read_uid(entry.path().filename());
    if (uid && !files_in(entry.path(), whole_ending).empty()) uids.insert(*uid);
  }
  return uids;
}

struct ExpertStore::State {
  fs::path folder;
  Descriptor lock;
};

ExpertStore::ExpertStore(fs::path folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse("cannot make the folder {}: {}", folder.string(), error.message());
  auto lock = lock_folder(folder);
  if (!lock) {
    refuse("another node is using {}; stop it, or use another checkpoint_dir", folder.string());
  }
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (read_uid(entry.path().filename())) remove_drafts(entry.path());
  }
  state_ = std::make_unique<State>(State{std::move(folder), std::move(*lock)});
}

ExpertStore::~ExpertStore() = default;

std::set<ExpertUid> ExpertStore::uids() const { return saved_uids(state_->folder); }

void ExpertStore::save(const ExpertUid& uid, const ExpertState& state) {
  const fs::path folder = state_->folder / to_string(uid);
  std::error_code error;
  if (fs::create_directories(folder, error)) sync_folder(state_->folder);
  if (error) fail(Fault::internal, "cannot make {}: {}", folder.string(), error.message());

  const std::uint64_t last =
      std::max(last_number(folder, whole_ending), last_number(folder, damaged_ending));
  const CheckedFile contents{
      state.tensors,
      {{"version", std::to_string(format_version)}, {"updates", std::to_string(state.updates)}}};
  contents.write(folder / fmt::format("{:08}{}", last + 1, whole_ending));
  sync_folder(folder);

  for (auto files = files_in(folder, whole_ending); files.size() > files_kept;
       files.erase(files.begin())) {
    const fs::path& oldest = files.begin()->second;
    fs::remove(oldest, error);
    if (error) log::warn("cannot remove {}: {}", oldest.string(), error.message());
  }
}

std::optional<ExpertState> ExpertStore::load(const ExpertUid& uid) {
  const fs::path folder = state_->folder / to_string(uid);
  const auto files = files_in(folder, whole_ending);
  std::vector<fs::path> damaged;
  for (const auto& [number, file] : std::views::reverse(files)) {
    auto state = read_state(file);
    if (!state) {
      damaged.push_back(file);
      continue;
    }
    // Set aside, they take no place among those that pruning keeps.
    for (const fs::path& path : damaged) {
      std::error_code named_again_next_time;
      fs::rename(path, fs::path(path).replace_extension(damaged_ending), named_again_next_time);
    }
    if (!damaged.empty()) log::warn("{} goes on from {}", to_string(uid), file.string());
    return state;
  }
  if (damaged.empty()) return std::nullopt;
  refuse(
      "{} is damaged, and {} has no earlier checkpoint that is whole; restore one, or remove "
      "{} to start that expert afresh",
      damaged.front().string(), to_string(uid), folder.string());
}

}  // namespace floret
