#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace floret::jinja {

struct Lexeme {
  enum class Kind { text, open_output, open_tag, close, name, string, number, symbol, end };

  Kind kind;
  std::string text;  ///< A string's value, without quotes or escapes.
  int line;
};

/// With white space controlled as by trim_blocks and lstrip_blocks. The last is always `end`.
/// An error starts with "line N: ".
std::vector<Lexeme> lex(std::string_view source);

}  // namespace floret::jinja
