#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tokenizer/setting.hpp"

struct re_pattern_buffer;

namespace floret {

/// What `tokenizers` counts as part of a word. Oniguruma's own \w differs in a few characters.
inline constexpr std::string_view word_characters =
    R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

/// An Oniguruma pattern over valid UTF-8. Copies share it, and any thread may use one.
class Pattern {
public:
  struct Stretch {
    std::size_t begin;
    std::size_t end;
    bool matched;
  };

  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);
  /// From {"Regex": ...} or {"String": ...}.
  static Pattern read(const Setting& setting);

  /// The matches and the gaps between them, in order. Only a match can be empty.
  std::vector<Stretch> partition(std::string_view text) const;
  std::string replace(std::string_view text, std::string_view content) const;

private:
  enum class Syntax { regex, literal };
  Pattern(std::string_view text, Syntax syntax);

  std::shared_ptr<re_pattern_buffer> compiled_;
};

}  // namespace floret
