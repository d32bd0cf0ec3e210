#include "runtime/hub/model_cache.hpp"

#include <fstream>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/hub/settings.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr const char* layout_version = "v1";

std::string folder_name(std::string name) {
  if (const auto slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

bool is_there(const fs::path& path) {
  std::error_code counts_as_absent;
  return fs::exists(path, counts_as_absent);
}

std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

PartialFile copy_in(const fs::path& commit, const fs::path& file) {
  return {commit / "data" / file, commit / "ranges" / file, UseLog(commit / "uses" / file)};
}

}  // namespace

ModelCache::ModelCache(const std::string& name, const fs::path& hub_cache)
    : ours_(home() / folder_name(name)), theirs_(hub_cache / ("models--" + folder_name(name))) {}

fs::path ModelCache::home() { return cache_home() / "hub" / layout_version; }

std::optional<PartialFile> ModelCache::copy_at(const fs::path& within) {
  const std::vector<fs::path> parts(within.begin(), within.end());
  if (parts.size() < 4 || !is_commit(parts[1].string()) || parts[2] != "data") return std::nullopt;
  const fs::path commit = parts[0] / parts[1];
  return copy_in(home() / commit, within.lexically_relative(commit / "data"));
}

bool ModelCache::holds(const std::string& commit) const {
  return is_commit(commit) &&
         (is_there(ours_ / commit / "data") || is_there(theirs_ / "snapshots" / commit));
}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  for (const std::string& commit :
       {revision, first_word(ours_ / "refs" / revision), first_word(theirs_ / "refs" / revision)}) {
    if (holds(commit)) return commit;
  }
  return std::nullopt;
}

void ModelCache::set_commit_of(const std::string& revision, const std::string& commit) const {
  const fs::path ref = ours_ / "refs" / revision;
  if (first_word(ref) != commit) write_if_possible(ref, commit);
}

std::optional<fs::path> ModelCache::whole(const std::string& commit,
                                          const std::string& file) const {
  fs::path path = theirs_ / "snapshots" / commit / file;
  if (!is_there(path)) return std::nullopt;
  return path;
}

PartialFile ModelCache::partial(const std::string& commit, const std::string& file) const {
  return copy_in(ours_ / commit, file);
}

bool ModelCache::known_absent(const std::string& commit, const std::string& file) const {
  return is_there(ours_ / commit / "absent" / file) ||
         is_there(theirs_ / ".no_exist" / commit / file);
}

void ModelCache::set_absent(const std::string& commit, const std::string& file) const {
  if (!known_absent(commit, file)) write_if_possible(ours_ / commit / "absent" / file, "");
}

fs::path ModelCache::note(const std::string& commit, const std::string& key) const {
  return ours_ / commit / "notes" / key;
}

void write_if_possible(const fs::path& path, std::string_view content) {
  try {
    write_file(path, content);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace floret
