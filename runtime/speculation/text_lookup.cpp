#include "runtime/speculation/text_lookup.hpp"

#include <algorithm>
#include <bit>

namespace floret {
namespace {

// Each doubling of a match makes for better grounds.
constexpr std::size_t longest_match = 1U << static_cast<unsigned>(Grounds::overwhelming);

struct Match {
  std::size_t length = 0;
  TokenId next = 0;
};

Match best_match(std::span<const TokenId> text) {
  Match best;
  for (auto next = text.rbegin(); next != text.rend() && best.length < longest_match; ++next) {
    const auto earlier = next + 1;
    const auto limit = earlier + std::min<std::ptrdiff_t>(longest_match, text.rend() - earlier);
    const std::size_t length = std::mismatch(earlier, limit, text.rbegin()).first - earlier;
    if (length > best.length) best = {length, *next};
  }
  return best;
}

}  // namespace

std::optional<Grounds> TextLookup::grounds(std::span<const TokenId> text) const {
  const std::size_t length = best_match(text).length;
  if (length == 0) return std::nullopt;
  return static_cast<Grounds>(std::bit_width(length) - 1);
}

TokenId TextLookup::guess(std::span<const TokenId> text) { return best_match(text).next; }

}  // namespace floret
