#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace floret::utf8 {

inline constexpr std::string_view replacement_character = "\uFFFD";

inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

/// The number of leading bytes that are well formed.
std::size_t valid_size(std::string_view bytes);
/// Refuses bytes that are not, naming `what` they are and the offset.
void check(std::string_view bytes, std::string_view what);
/// The number of bytes before a last character that more bytes could still complete.
std::size_t settled_size(std::string_view bytes);
/// With U+FFFD for each maximal part of an ill-formed sequence, as Unicode recommends.
std::string repaired(std::string_view bytes);

// The rest take well-formed text. An empty text's first and last characters are empty.

std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
char32_t code_point(std::string_view character);
void append(std::string& text, char32_t code);

/// The bytes of Unicode white space at either end.
std::size_t leading_space(std::string_view text);
std::size_t trailing_space(std::string_view text);

/// Calls `visit` with each character's bytes.
template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    visit(character);
    text.remove_prefix(character.size());
  }
}

}  // namespace floret::utf8
