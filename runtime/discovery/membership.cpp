#include "runtime/discovery/membership.hpp"

#include <algorithm>

#include "runtime/base/contains.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/format_version.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/text_file.hpp"

namespace floret {
namespace {

// The numbers are these formats' versions.
constexpr std::string_view scheme = "floret1://";
constexpr std::string_view peers_label = "floret-peers-1";
constexpr std::size_t max_remembered_peers = 32;

std::filesystem::path saved_key_file() { return state_home() / "swarm.key"; }
std::filesystem::path saved_peers_file() { return state_home() / "peers"; }

std::vector<std::string> join_from_environment() {
  const std::string variable = environment("FLORET_JOIN").value_or("");
  std::vector<std::string> entries;
  for (const std::string_view word : split(variable, " \t\r\n")) {
    for (const auto entry : split(word, Invitation::looks_like_one(word) ? "" : ",")) {
      entries.emplace_back(entry);
    }
  }
  return entries;
}

}  // namespace

bool Invitation::looks_like_one(std::string_view text) {
  // One that lost its start must not be quoted as a bad address either.
  const std::size_t slash = text.rfind('/');
  return slash != std::string_view::npos &&
         (text.starts_with("floret") || key_from_hex(trim(text.substr(slash + 1))));
}

Invitation Invitation::parse(std::string_view text) {
  text = trim(text);
  refuse_later_label("the invitation", text, scheme);
  if (!text.starts_with(scheme)) {
    refuse("an invitation starts with {}; `floret invite` prints one", scheme);
  }
  const auto parts = split(text.substr(scheme.size()), "/");
  const auto secret = parts.size() == 2 ? key_from_hex(parts[1]) : std::nullopt;
  if (!secret) refuse("the invitation is cut short or damaged; copy the whole line again");
  Invitation invitation{.secret = *secret};
  for (const auto address : split(parts[0], ",")) {
    invitation.addresses.push_back(Address::parse(address));
  }
  return invitation;
}

std::string to_string(const Invitation& invitation) {
  std::string addresses;
  for (const Address& address : invitation.addresses) {
    addresses += (addresses.empty() ? "" : ",") + to_string(address);
  }
  return fmt::format("{}{}/{}", scheme, addresses, to_hex(invitation.secret));
}

SwarmKey saved_swarm_key() { return SwarmKey::load_or_create(saved_key_file()); }

Membership Membership::resolve(std::vector<std::string> join,
                               const std::optional<std::filesystem::path>& key_file) {
  if (join.empty()) join = join_from_environment();
  std::vector<Address> peers;
  std::optional<Key> invited;
  for (const std::string& entry : join) {
    if (!Invitation::looks_like_one(entry)) {
      peers.push_back(Address::parse(entry));
      continue;
    }
    const Invitation invitation = Invitation::parse(entry);
    if (invited && *invited != invitation.secret) refuse("the invitations are to different swarms");
    invited = invitation.secret;
    peers.insert(peers.end(), invitation.addresses.begin(), invitation.addresses.end());
  }
  if (join.empty()) peers = load_peers(saved_peers_file());
  if (key_file) return {SwarmKey::load(*key_file), peers, !join.empty()};
  return {invited ? SwarmKey(*invited) : saved_swarm_key(), peers, !join.empty()};
}

// A home that cannot be written is no reason to fail.
void Membership::remember(std::vector<Address> members) const try {
  if (peers_were_named) return;
  const std::vector<Address> saved = load_peers(saved_peers_file());
  if (saved.empty() || SwarmKey::load(saved_key_file()).secret() != key.secret()) return;
  std::erase_if(members, [](const Address& member) { return member.is_loopback(); });
  if (const auto known = with_newcomers(saved, members); known != saved) {
    save_peers(saved_peers_file(), known);
  }
} catch (const std::exception& error) {
  log::debug("cannot remember the swarm's members: {}", error.what());
}

std::vector<Address> with_newcomers(std::vector<Address> known, std::span<const Address> present) {
  const auto is_absent = [&](const Address& peer) {
    return std::ranges::count(present, peer) == 0;
  };
  for (const Address& peer : present) {
    if (std::ranges::count(known, peer) > 0) continue;
    if (known.size() >= max_remembered_peers) {
      const auto absent = std::ranges::find_if(known, is_absent);
      if (absent == known.end()) break;
      known.erase(absent);
    }
    known.push_back(peer);
  }
  return known;
}

std::optional<std::filesystem::path> accept(const Invitation& invitation) {
  const std::filesystem::path file = saved_key_file();
  const auto is_same_swarm = [&] {
    try {
      return SwarmKey::load(file).secret() == invitation.secret;
    } catch (const Error&) {
      return false;
    }
  };
  std::optional<std::filesystem::path> old_key;
  if (std::filesystem::exists(file) && !is_same_swarm()) {
    for (int n = 1; !old_key || std::filesystem::exists(*old_key); ++n) {
      old_key = fmt::format("{}.old{}", file.string(), n);
    }
    write_file(*old_key, read_file(file), IfPresent::keep);
  }
  SwarmKey(invitation.secret).save(file);
  save_peers(saved_peers_file(), invitation.addresses);
  return old_key;
}

bool amend_saved_peers(const SwarmKey& key, std::vector<Address> added,
                       std::span<const Address> removed) try {
  if (SwarmKey::load(saved_key_file()).secret() != key.secret()) return false;
  std::vector<Address> kept = load_peers(saved_peers_file());
  std::erase_if(kept, [&](const Address& peer) { return contains(removed, peer); });
  added.resize(std::min(added.size(), max_remembered_peers));
  save_peers(saved_peers_file(), with_newcomers(kept, added));
  return true;
} catch (const Error& error) {
  log::debug("cannot save the swarm's members: {}", error.what());
  return false;
}

std::vector<Address> load_peers(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) return {};
  const std::string text = read_text_file(file);
  refuse_later_label(file.string(), trim(text), peers_label);
  const auto words = split(text, " \t\r\n");
  try {
    if (words.empty() || words.front() != peers_label) refuse("it lacks '{}'", peers_label);
    std::vector<Address> peers;
    for (const auto word : std::span(words).subspan(1)) peers.push_back(Address::parse(word));
    return peers;
  } catch (const Error& error) {
    refuse("{} is damaged; mend or delete it: {}", file.string(), error.what());
  }
}

void save_peers(const std::filesystem::path& file, const std::vector<Address>& peers) {
  std::string text = fmt::format("{}\n", peers_label);
  for (const Address& peer : peers) text += to_string(peer) + "\n";
  write_file(file, text);
}

}  // namespace floret
