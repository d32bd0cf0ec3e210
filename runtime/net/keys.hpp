#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace floret {

using Key = std::array<std::uint8_t, 32>;
/// A node's or client's public signing key.
using PeerId = Key;

Key random_key();
std::uint64_t random_id();
std::string to_hex(const Key& key);
std::optional<Key> key_from_hex(std::string_view hex);

/// A key pair as ZeroMQ's CURVE takes it.
struct CurveKeys {
  Key public_key;
  Key secret_key;
};

/// The secret that all members share. Without it nobody can send or read anything.
class SwarmKey {
public:
  explicit SwarmKey(const Key& secret);

  /// Reads a key that Floret saved, or takes any other file of enough bytes as the secret itself.
  static SwarmKey load(const std::filesystem::path& file);
  /// Processes that race to create the file all end up with the same key.
  static SwarmKey load_or_create(const std::filesystem::path& file);
  void save(const std::filesystem::path& file) const;

  const Key& secret() const { return secret_; }
  /// What every member presents when it connects to a node.
  CurveKeys member_keys() const;
  std::string seal(std::string_view datagram) const;
  std::optional<std::string> unseal(std::string_view sealed) const;

private:
  Key secret_;
  Key datagram_key_;
};

/// One node's or client's own key. It signs records, owns sessions and is what quotas count.
class Identity {
public:
  explicit Identity(const Key& seed = random_key());

  static Identity load_or_create(const std::filesystem::path& file);

  const PeerId& id() const { return id_; }
  /// `purpose` keeps a signature from being used as another kind.
  std::string sign(std::string_view purpose, std::string_view message) const;
  /// What a node answers connections with, so that a caller knows whom it reached.
  Key curve_secret() const;
  /// A secret that this identity can always derive again, and that says nothing of its key.
  Key secret_for(std::string_view purpose) const;

private:
  PeerId id_{};
  std::array<std::uint8_t, 64> secret_{};
};

bool verify(const PeerId& signer, std::string_view purpose, std::string_view message,
            std::string_view signature);
/// The public half of that node's curve_secret().
std::optional<Key> curve_key_of(const PeerId& node);

}  // namespace floret
