#pragma once

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <optional>

#include "runtime/base/files.hpp"
#include "runtime/wire/record.hpp"

namespace floret {

/// What a node keeps across restarts. Any thread may use it.
class SavedState {
public:
  /// Without a folder nothing is kept. Fault::busy if another node is using it.
  explicit SavedState(std::optional<std::filesystem::path> folder);

  const Identity& identity() const { return identity_; }
  /// With this one.
  std::uint64_t starts() const { return std::max<std::uint64_t>(starts_, 1); }
  /// Higher than that of any record from an earlier run.
  std::uint64_t first_sequence() const { return starts_ << 32U; }

  std::vector<Address> peers() const;
  void remember_peers(std::vector<Address> peers);
  /// Empty if the node last served another model.
  BlockRange last_blocks(const std::string& model) const;
  void remember_blocks(const std::string& model, BlockRange blocks);

private:
  void load(const std::filesystem::path& file);
  void save() const;

  std::optional<std::filesystem::path> folder_;
  Descriptor lock_;
  Identity identity_;
  mutable std::mutex mutex_;
  std::uint64_t starts_ = 0;
  std::vector<Address> peers_;
  std::string model_;
  BlockRange blocks_;
};

}  // namespace floret
