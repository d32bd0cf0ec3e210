#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace floret {

/// A model on the Hub, as a user names it.
struct HubId {
  std::string name;
  std::string revision;  ///< A branch, a tag or a commit.

  /// Reads name[@revision] or org/name[@revision]. Nothing for any other text.
  static std::optional<HubId> parse(std::string_view text);
};

bool is_commit(std::string_view revision);

/// What the environment says, by the conventions of the Hub's own client.
struct HubSettings {
  std::string endpoint;
  std::string token;  ///< Empty if there is none.
  std::filesystem::path hub_cache;
  bool offline = false;

  static HubSettings from_environment();
};

}  // namespace floret
