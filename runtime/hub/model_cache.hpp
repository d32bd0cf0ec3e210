#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/hub/partial_file.hpp"

namespace floret {

/// Where one model's files lie on this machine: in Floret's cache, and in that of the Hub's own
/// client, which is only read.
class ModelCache {
public:
  ModelCache(const std::string& name, const std::filesystem::path& hub_cache);

  /// The folder of all the models in Floret's cache.
  static std::filesystem::path home();
  /// The copy whose data lies at this path within that folder, if it is such a path.
  static std::optional<PartialFile> copy_at(const std::filesystem::path& within);

  /// The commit that a revision last stood for, if any of its files are here.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit_of(const std::string& revision, const std::string& commit) const;

  /// The Hub's own client's copy, which is always complete.
  std::optional<std::filesystem::path> whole(const std::string& commit,
                                             const std::string& file) const;
  PartialFile partial(const std::string& commit, const std::string& file) const;

  bool known_absent(const std::string& commit, const std::string& file) const;
  void set_absent(const std::string& commit, const std::string& file) const;

  /// The file for something computed from a commit.
  std::filesystem::path note(const std::string& commit, const std::string& key) const;

private:
  bool holds(const std::string& commit) const;

  std::filesystem::path ours_;
  std::filesystem::path theirs_;
};

/// For what only saves work later, so that a cache on a read-only disk is still of use.
void write_if_possible(const std::filesystem::path& path, std::string_view content);

}  // namespace floret
