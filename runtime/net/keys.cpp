#include "runtime/net/keys.hpp"

#include <cstring>

#include <sodium.h>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/format_version.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/text_file.hpp"

namespace floret {
namespace {

// A key file is one line: one of these, then the key in hex. The number is the format's version.
constexpr std::string_view swarm_key_label = "floret-swarm-key-1 ";
constexpr std::string_view identity_label = "floret-identity-1 ";
constexpr std::size_t max_key_file = 65536;
constexpr std::size_t min_foreign_secret = 16;

void start_sodium() {
  static const int status = sodium_init();
  if (status < 0) fail(Fault::internal, "libsodium cannot start");
}

const std::uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const std::uint8_t*>(text.data());
}

std::uint8_t* writable(std::string& text) { return reinterpret_cast<std::uint8_t*>(text.data()); }

Key derive(const Key& secret, std::string_view purpose) {
  start_sodium();
  Key derived;
  crypto_generichash(derived.data(), derived.size(), bytes_of(purpose), purpose.size(),
                     secret.data(), secret.size());
  return derived;
}

std::string key_line(std::string_view label, const Key& key) {
  return fmt::format("{}{}\n", label, to_hex(key));
}

Key parse_key_file(std::string_view bytes, std::string_view label,
                   const std::filesystem::path& file) {
  const std::string text = decode_text(bytes, file.string());
  refuse_later_label(file.string(), trim(text), label);
  const std::string_view line = sole_line(text, file.string());
  const auto key = line.starts_with(label) ? key_from_hex(line.substr(label.size())) : std::nullopt;
  if (!key) {
    refuse("{} is damaged, or not this kind of key: expected '{}' and 64 hex digits", file.string(),
           label);
  }
  return *key;
}

void create_if_missing(const std::filesystem::path& file, std::string_view label) {
  if (std::filesystem::exists(file)) return;
  write_file(file, key_line(label, random_key()), IfPresent::keep);
}

}  // namespace

Key random_key() {
  start_sodium();
  Key key;
  randombytes_buf(key.data(), key.size());
  return key;
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  std::memcpy(&id, random_key().data(), sizeof id);
  return id;
}

std::string to_hex(const Key& key) {
  std::array<char, 2 * sizeof(Key) + 1> hex{};
  return sodium_bin2hex(hex.data(), hex.size(), key.data(), key.size());
}

std::optional<Key> key_from_hex(std::string_view hex) {
  Key key;
  if (hex.size() != 2 * key.size() ||
      sodium_hex2bin(key.data(), key.size(), hex.data(), hex.size(), nullptr, nullptr, nullptr)) {
    return std::nullopt;
  }
  return key;
}

SwarmKey::SwarmKey(const Key& secret)
    : secret_(secret), datagram_key_(derive(secret, "floret datagrams")) {}

SwarmKey SwarmKey::load(const std::filesystem::path& file) {
  const std::string bytes = read_file(file, max_key_file);
  const std::string content = decode_if_text(bytes).value_or(bytes);
  const std::string_view text = trim(content);
  // Any file is a secret, so one of ours with something around its line must not pass for that.
  const auto has = [&](std::string_view mark) { return text.find(mark) != std::string_view::npos; };
  if (text.starts_with("floret-") || has("floret-swarm-key-")) {
    return SwarmKey(parse_key_file(bytes, swarm_key_label, file));
  }
  if (has("floret1://")) {
    refuse("{} holds an invitation, not a key; give it to `floret join`", file.string());
  }
  if (text.size() < min_foreign_secret) {
    refuse("{} is too short for a swarm key: it needs at least {} random bytes", file.string(),
           min_foreign_secret);
  }
  return SwarmKey(derive({}, text));
}

SwarmKey SwarmKey::load_or_create(const std::filesystem::path& file) {
  create_if_missing(file, swarm_key_label);
  return load(file);
}

void SwarmKey::save(const std::filesystem::path& file) const {
  write_file(file, key_line(swarm_key_label, secret_));
}

CurveKeys SwarmKey::member_keys() const {
  CurveKeys keys{};
  crypto_box_seed_keypair(keys.public_key.data(), keys.secret_key.data(),
                          derive(secret_, "floret members").data());
  return keys;
}

std::string SwarmKey::seal(std::string_view datagram) const {
  std::string sealed(crypto_secretbox_NONCEBYTES + crypto_secretbox_MACBYTES + datagram.size(), 0);
  std::uint8_t* nonce = writable(sealed);
  randombytes_buf(nonce, crypto_secretbox_NONCEBYTES);
  crypto_secretbox_easy(nonce + crypto_secretbox_NONCEBYTES, bytes_of(datagram), datagram.size(),
                        nonce, datagram_key_.data());
  return sealed;
}

std::optional<std::string> SwarmKey::unseal(std::string_view sealed) const {
  if (sealed.size() < crypto_secretbox_NONCEBYTES + crypto_secretbox_MACBYTES) return std::nullopt;
  const std::string_view box = sealed.substr(crypto_secretbox_NONCEBYTES);
  std::string datagram(box.size() - crypto_secretbox_MACBYTES, 0);
  if (crypto_secretbox_open_easy(writable(datagram), bytes_of(box), box.size(), bytes_of(sealed),
                                 datagram_key_.data()) != 0) {
    return std::nullopt;
  }
  return datagram;
}

Identity::Identity(const Key& seed) {
  start_sodium();
  crypto_sign_seed_keypair(id_.data(), secret_.data(), seed.data());
}

Identity Identity::load_or_create(const std::filesystem::path& file) {
  create_if_missing(file, identity_label);
  return Identity(parse_key_file(read_file(file, max_key_file), identity_label, file));
}

std::string Identity::sign(std::string_view purpose, std::string_view message) const {
  const std::string text = fmt::format("{}\n{}", purpose, message);
  std::string signature(crypto_sign_BYTES, 0);
  crypto_sign_detached(writable(signature), nullptr, bytes_of(text), text.size(), secret_.data());
  return signature;
}

Key Identity::curve_secret() const {
  Key key;
  crypto_sign_ed25519_sk_to_curve25519(key.data(), secret_.data());
  return key;
}

Key Identity::secret_for(std::string_view purpose) const { return derive(curve_secret(), purpose); }

bool verify(const PeerId& signer, std::string_view purpose, std::string_view message,
            std::string_view signature) {
  const std::string text = fmt::format("{}\n{}", purpose, message);
  return signature.size() == crypto_sign_BYTES &&
         crypto_sign_verify_detached(bytes_of(signature), bytes_of(text), text.size(),
                                     signer.data()) == 0;
}

std::optional<Key> curve_key_of(const PeerId& node) {
  Key key;
  if (crypto_sign_ed25519_pk_to_curve25519(key.data(), node.data()) != 0) return std::nullopt;
  return key;
}

}  // namespace floret
