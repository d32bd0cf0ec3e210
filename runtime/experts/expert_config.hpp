#pragma once

#include "runtime/base/units.hpp"
#include "runtime/experts/expert_options.hpp"
#include "runtime/experts/expert_uid.hpp"

namespace floret {

/// Which experts a node hosts, and where it keeps them.
struct ExpertConfig {
  std::optional<int> count;
  std::optional<UidPattern> pattern;
  std::set<ExpertUid> uids;
  ExpertOptions options;
  std::optional<std::filesystem::path> checkpoint_dir;
  Duration checkpoint_period = std::chrono::minutes(1);

  /// How many there are to be.
  std::int64_t size() const;
  /// Refuses settings that contradict each other.
  void check() const;
  /// The uids that it must have: those that it was given, or else the saved ones that fit.
  std::set<ExpertUid> settled(const std::set<ExpertUid>& saved) const;
  /// Adds uids that are not taken, until there are enough or no more are free.
  void fill(std::set<ExpertUid>& chosen, std::set<ExpertUid> taken, std::mt19937_64& random) const;
};

}  // namespace floret
