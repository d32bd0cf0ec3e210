#include "runtime/tokenizer/utf8.hpp"

#include <algorithm>
#include <array>

#include <utf8proc.h>

#include "runtime/base/error.hpp"

namespace floret::utf8 {
namespace {

/// How far the bytes at the start of a text go towards one character.
struct Sequence {
  std::size_t present;
  std::size_t needed;  ///< Zero if no character starts with this byte.

  bool whole() const { return present == needed; }
};

std::size_t announced_size(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  if (lead < 0xE0) return 2;
  return lead < 0xF0 ? 3 : 4;
}

// Rules out overlong forms, surrogates and values past U+10FFFF.
bool may_follow(unsigned char lead, unsigned char second) {
  switch (lead) {
    case 0xE0: return second >= 0xA0;
    case 0xED: return second < 0xA0;
    case 0xF0: return second >= 0x90;
    case 0xF4: return second < 0x90;
    default: return true;
  }
}

Sequence first_sequence(std::string_view bytes) {
  Sequence sequence{1, announced_size(bytes[0])};
  const std::size_t limit = std::min(sequence.needed, bytes.size());
  if (limit > 1 && may_follow(bytes[0], bytes[1])) {
    while (sequence.present < limit && is_continuation(bytes[sequence.present])) ++sequence.present;
  }
  return sequence;
}

bool is_space(std::string_view character) {
  if (character.empty()) return false;
  const auto code = static_cast<utf8proc_int32_t>(code_point(character));
  const auto category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace

std::size_t valid_size(std::string_view bytes) {
  std::size_t size = 0;
  while (size < bytes.size()) {
    const Sequence sequence = first_sequence(bytes.substr(size));
    if (!sequence.whole()) break;
    size += sequence.present;
  }
  return size;
}

void check(std::string_view bytes, std::string_view what) {
  if (const std::size_t valid = valid_size(bytes); valid < bytes.size()) {
    refuse("{} is not valid UTF-8 at byte offset {} (0x{:02X}); convert it first", what, valid,
           static_cast<unsigned char>(bytes[valid]));
  }
}

std::size_t settled_size(std::string_view bytes) {
  for (std::size_t tail = 1; tail <= std::min<std::size_t>(3, bytes.size()); ++tail) {
    const Sequence sequence = first_sequence(bytes.substr(bytes.size() - tail));
    if (sequence.present == tail && sequence.needed > tail) return bytes.size() - tail;
  }
  return bytes.size();
}

std::string repaired(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Sequence sequence = first_sequence(bytes);
    text += sequence.whole() ? bytes.substr(0, sequence.present) : replacement_character;
    bytes.remove_prefix(sequence.present);
  }
  return text;
}

std::string_view first_character(std::string_view text) {
  return text.empty() ? text : text.substr(0, first_sequence(text).present);
}

std::string_view last_character(std::string_view text) {
  std::size_t start = text.size();
  while (start > 0 && (start == text.size() || is_continuation(text[start]))) --start;
  return text.substr(start);
}

char32_t code_point(std::string_view character) {
  utf8proc_int32_t code = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(character.data()),
                   std::ssize(character), &code);
  return static_cast<char32_t>(code);
}

void append(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::size_t leading_space(std::string_view text) {
  std::string_view rest = text;
  while (is_space(first_character(rest))) rest.remove_prefix(first_character(rest).size());
  return text.size() - rest.size();
}

std::size_t trailing_space(std::string_view text) {
  std::string_view rest = text;
  while (is_space(last_character(rest))) rest.remove_suffix(last_character(rest).size());
  return text.size() - rest.size();
}

}  // namespace floret::utf8
