#pragma once

#include <cstddef>
#include <string>

namespace floret {

/// No text is longer than this, at any step. Oniguruma's offsets have 31 bits.
inline constexpr std::size_t max_text_bytes = 1U << 30U;

/// Byte offsets in a text.
struct TextSpan {
  std::size_t begin;
  std::size_t end;
};

/// Part of the text on its way to the model. Always valid UTF-8.
struct Fragment {
  std::string text;
  /// Whether it starts with the input's first character, which Metaspace's "first" asks.
  bool opens_input = false;

  Fragment slice(std::size_t from, std::size_t to) const {
    return {text.substr(from, to - from), opens_input && from == 0};
  }
};

}  // namespace floret
