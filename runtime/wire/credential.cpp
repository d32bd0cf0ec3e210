#include "runtime/wire/credential.hpp"

#include "runtime/wire/fields.hpp"

namespace floret {
namespace {

using namespace fields;

constexpr std::string_view signing_purpose = "floret connection";

std::string claim(const PeerId& node, std::uint64_t nonce) {
  return fmt::format("{} {}", to_hex(node), nonce);
}

}  // namespace

std::string make_credential(const Identity& caller, const PeerId& node) {
  const std::uint64_t nonce = random_id();
  Builder out;
  const auto peer = write_key(out, caller.id());
  const auto signature = write_bytes(out, caller.sign(signing_purpose, claim(node, nonce)));
  return finish(out, fb::CreateCredential(out, peer, nonce, signature));
}

std::optional<PeerId> check_credential(const std::string& credential, const PeerId& node) {
  const auto* in = verified<fb::Credential>(credential);
  if (in == nullptr || in->peer()->size() != sizeof(PeerId)) return std::nullopt;
  const PeerId caller = read_key(in->peer());
  if (!verify(caller, signing_purpose, claim(node, in->nonce()), read_bytes(in->signature()))) {
    return std::nullopt;
  }
  return caller;
}

}  // namespace floret
