#include "runtime/tokenizer/spelling.hpp"

#include <array>
#include <charconv>

#include <fmt/core.h>

#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

/// Bytes that are visible in Latin-1 stand for themselves. The rest count up from U+0100.
struct ByteAlphabet {
  std::array<char32_t, 256> letter_of_byte{};
  std::array<std::optional<char>, 512> byte_of_letter{};

  constexpr ByteAlphabet() {
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letter_of_byte[byte] = visible ? byte : spare++;
      byte_of_letter[letter_of_byte[byte]] = static_cast<char>(byte);
    }
  }
};

constexpr ByteAlphabet alphabet;

Metaspace::Prepend read_prepend(const Setting& step) {
  // Older files have only add_prefix_space.
  if (!step["add_prefix_space"].flag(true)) return Metaspace::Prepend::never;
  const Setting scheme = step["prepend_scheme"];
  if (!scheme || scheme.text() == "always") return Metaspace::Prepend::always;
  if (scheme.text() == "first") return Metaspace::Prepend::first;
  if (scheme.text() == "never") return Metaspace::Prepend::never;
  scheme.reject_choice("always, first and never");
}

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string letters;
  for (const unsigned char byte : bytes) utf8::append(letters, alphabet.letter_of_byte[byte]);
  return letters;
}

std::optional<std::string> from_byte_alphabet(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const std::string_view letter = utf8::first_character(token);
    const char32_t code = utf8::code_point(letter);
    const auto byte =
        code < alphabet.byte_of_letter.size() ? alphabet.byte_of_letter[code] : std::nullopt;
    if (!byte) return std::nullopt;
    bytes += *byte;
    token.remove_prefix(letter.size());
  }
  return bytes;
}

std::string to_byte_token(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<char> from_byte_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

Metaspace::Metaspace(const Setting& step)
    : marker(step["replacement"].character()), prepend(read_prepend(step)) {}

}  // namespace floret
