#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/chat/jinja/text.hpp"

// What Python's str does, with the origin of each byte kept.
namespace floret::jinja {

/// In linear time. Gives npos if there is none.
std::size_t find_text(std::string_view text, std::string_view part, std::size_t from = 0);
std::size_t find_last_text(std::string_view text, std::string_view part);
std::size_t count_characters(std::string_view text);
bool is_space(std::string_view character);

enum class Ends { left, right, both };

/// Without `characters` at its ends, or without white space. The result points into `text`.
std::string_view stripped(std::string_view text, Ends ends,
                          std::optional<std::string_view> characters = {});
Text strip(const Text& text, Ends ends, std::optional<std::string_view> characters = {});

// Here a negative limit is none.

/// At a separator or at runs of white space, counting the cuts from one end.
std::vector<TextSpan> split_text(std::string_view text, std::optional<std::string_view> separator,
                                 std::int64_t limit, Ends from);
Text replace_text(const Text& text, std::string_view old, const Text& fresh, std::int64_t limit);
std::vector<TextSpan> split_lines(std::string_view text, bool keep_ends);

enum class Case {
  lower,
  upper,
  capitalized,
  title,        ///< str.title, where a word is a run of letters.
  jinja_title,  ///< The filter, where only spaces, hyphens and opening brackets start one.
};

Text with_case(const Text& text, Case wanted);

}  // namespace floret::jinja
