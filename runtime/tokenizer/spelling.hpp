#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/tokenizer/setting.hpp"

// How tokens spell bytes and spaces. Encoding and decoding must agree on each.

namespace floret {

/// GPT-2's alphabet, with a visible character for each byte.
std::string to_byte_alphabet(std::string_view bytes);
/// Nothing if a character is outside the alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view token);

/// Byte fallback's tokens, such as <0x0A>.
std::string to_byte_token(unsigned char byte);
std::optional<char> from_byte_token(std::string_view token);

/// SentencePiece's marker for a space, and where one is put before text that has none.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const Setting& step);

  std::string marker;
  Prepend prepend;
};

}  // namespace floret
