#include "runtime/base/hasher.hpp"

#include <array>

#include <fmt/format.h>
#include <sodium.h>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

constexpr std::size_t digest_bytes = 16;

}  // namespace

struct Hasher::State : crypto_generichash_state {};

Hasher::Hasher() : state_(std::make_unique<State>()) {
  if (sodium_init() < 0) fail(Fault::internal, "libsodium cannot start");
  crypto_generichash_init(state_.get(), nullptr, 0, digest_bytes);
}

Hasher::~Hasher() = default;

void Hasher::add(std::string_view field) {
  // The length goes first, so that no two lists of fields read alike.
  const std::string length = fmt::format("{}:", field.size());
  for (const std::string_view part : {std::string_view(length), field}) {
    crypto_generichash_update(state_.get(), reinterpret_cast<const unsigned char*>(part.data()),
                              part.size());
  }
}

std::string Hasher::finish() {
  std::array<unsigned char, digest_bytes> digest{};
  crypto_generichash_final(state_.get(), digest.data(), digest.size());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace floret
