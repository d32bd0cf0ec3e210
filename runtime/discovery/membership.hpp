#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/net/address.hpp"
#include "runtime/net/keys.hpp"

namespace floret {

/// The one string that lets another machine in: floret1://HOST:PORT,HOST:PORT/KEY.
struct Invitation {
  std::vector<Address> addresses;
  Key secret{};

  static bool looks_like_one(std::string_view text);
  /// Its errors never repeat the text, which is a secret.
  static Invitation parse(std::string_view text);
};

std::string to_string(const Invitation& invitation);

/// This user's default swarm key, which is made on first use.
SwarmKey saved_swarm_key();

/// Which swarm a process belongs to, and whom it asks first.
struct Membership {
  SwarmKey key;
  std::vector<Address> peers;
  /// The peers were asked for just now, rather than remembered.
  bool peers_were_named = false;

  /// `join` holds addresses and invitations. Without any, FLORET_JOIN is read, and then what
  /// `floret join` saved. The key is the file's, else an invitation's, else the saved one.
  static Membership resolve(std::vector<std::string> join,
                            const std::optional<std::filesystem::path>& key_file);

  /// Adds members to what `floret join` saved, if that is how this process came in. Later commands
  /// then do not depend on the machine that sent the invitation.
  void remember(std::vector<Address> members) const;
};

/// A list of bounded length. The absent stay until newcomers need their places, or a partition
/// could never heal.
std::vector<Address> with_newcomers(std::vector<Address> known, std::span<const Address> present);

/// Makes an invitation's swarm this user's default. Returns where a different old key was put.
std::optional<std::filesystem::path> accept(const Invitation& invitation);

/// Changes whom this user's commands ask first, if theirs is the swarm with that key.
bool amend_saved_peers(const SwarmKey& key, std::vector<Address> added,
                       std::span<const Address> removed);

/// A list of addresses on disk. A file that does not exist holds none.
std::vector<Address> load_peers(const std::filesystem::path& file);
void save_peers(const std::filesystem::path& file, const std::vector<Address>& peers);

}  // namespace floret
