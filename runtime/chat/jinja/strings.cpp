#include "runtime/chat/jinja/strings.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <utility>

#include <utf8proc.h>

#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/budget.hpp"
#include "runtime/chat/jinja/limits.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret::jinja {
namespace {

constexpr std::size_t npos = std::string_view::npos;

std::string reversed(std::string_view text) { return {text.rbegin(), text.rend()}; }

void add_piece(std::vector<TextSpan>& pieces, TextSpan piece) {
  constexpr std::size_t most = max_string_bytes / 16;
  if (pieces.size() == most) refuse("a text is cut into more than {} pieces", most);
  pieces.push_back(piece);
}

std::vector<TextSpan> split_at(std::string_view text, std::string_view separator,
                               std::int64_t limit) {
  std::vector<TextSpan> pieces;
  std::size_t begin = 0;
  for (std::size_t at = 0; limit != 0 && (at = find_text(text, separator, begin)) != npos;
       --limit) {
    add_piece(pieces, {begin, at});
    begin = at + separator.size();
  }
  add_piece(pieces, {begin, text.size()});
  return pieces;
}

std::vector<TextSpan> split_words(std::string_view text, std::int64_t limit, Ends from) {
  std::vector<TextSpan> words;
  std::size_t at = 0;
  utf8::for_each_character(text, [&](std::string_view character) {
    spend();
    if (!is_space(character)) {
      if (words.empty() || words.back().end != at) add_piece(words, {at, at});
      words.back().end += character.size();
    }
    at += character.size();
  });
  if (limit < 0 || std::cmp_greater_equal(limit, words.size())) return words;
  if (from == Ends::left) {
    words.erase(words.begin() + limit + 1, words.end());
    words.back().end = text.size();
  } else {
    words.erase(words.begin(), words.end() - limit - 1);
    words.front().begin = 0;
  }
  return words;
}

bool is_cased(utf8proc_int32_t code) { return utf8proc_islower(code) || utf8proc_isupper(code); }

bool is_raised(Case wanted, std::string_view previous) {
  switch (wanted) {
    case Case::lower: return false;
    case Case::upper: return true;
    case Case::capitalized: return previous.empty();
    case Case::title:
      return previous.empty() || !is_cased(static_cast<int>(utf8::code_point(previous)));
    case Case::jinja_title:
      return previous.empty() || is_space(previous) ||
             contains(std::string_view("-({[<"), previous[0]);
  }
  return false;
}

}  // namespace

std::size_t find_text(std::string_view text, std::string_view part, std::size_t from) {
  if (part.empty()) return from;
  if (text.size() - from < part.size()) return npos;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? npos : static_cast<const char*>(found) - text.data();
}

std::size_t find_last_text(std::string_view text, std::string_view part) {
  const std::size_t from_end = find_text(reversed(text), reversed(part));
  return from_end == npos ? npos : text.size() - from_end - part.size();
}

std::size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, utf8::is_continuation);
}

bool is_space(std::string_view character) {
  // Python adds the four ASCII separators to Unicode's white space.
  return (character[0] >= '\x1C' && character[0] <= '\x1F') || utf8::leading_space(character) > 0;
}

std::string_view stripped(std::string_view text, Ends ends,
                          std::optional<std::string_view> characters) {
  std::set<std::string_view> listed;
  utf8::for_each_character(characters.value_or(""), [&](auto one) {
    spend();
    listed.insert(one);
  });
  const auto goes = [&](std::string_view one) {
    spend();
    return !one.empty() && (characters ? listed.contains(one) : is_space(one));
  };
  while (ends != Ends::right && goes(utf8::first_character(text))) {
    text.remove_prefix(utf8::first_character(text).size());
  }
  while (ends != Ends::left && goes(utf8::last_character(text))) {
    text.remove_suffix(utf8::last_character(text).size());
  }
  return text;
}

Text strip(const Text& text, Ends ends, std::optional<std::string_view> characters) {
  const std::string_view kept = stripped(text.view(), ends, characters);
  const std::size_t begin = kept.begin() - text.view().begin();
  return text.slice(begin, begin + kept.size());
}

std::vector<TextSpan> split_text(std::string_view text, std::optional<std::string_view> separator,
                                 std::int64_t limit, Ends from) {
  if (!separator) return split_words(text, limit, from);
  if (separator->empty()) refuse("the separator is empty");
  limit = std::max<std::int64_t>(limit, -1);
  if (from == Ends::left) return split_at(text, *separator, limit);
  std::vector<TextSpan> pieces = split_at(reversed(text), reversed(*separator), limit);
  std::ranges::reverse(pieces);
  for (TextSpan& piece : pieces) piece = {text.size() - piece.end, text.size() - piece.begin};
  return pieces;
}

Text replace_text(const Text& text, std::string_view old, const Text& fresh, std::int64_t limit) {
  spend(text.size());
  Text result;
  std::size_t taken = 0;
  for (std::size_t from = 0, done = 0; !std::cmp_equal(done, limit); ++done) {
    const std::size_t at = find_text(text.view(), old, from);
    if (at == npos) break;
    result.append(text.slice(taken, at));
    result.append(fresh);
    from = taken = at + old.size();
    if (at == text.size()) break;
    if (old.empty()) from += utf8::first_character(text.view().substr(at)).size();
  }
  result.append(text.slice(taken, text.size()));
  return result;
}

std::vector<TextSpan> split_lines(std::string_view text, bool keep_ends) {
  static constexpr std::array<std::string_view, 10> breaks = {
      "\n", "\r", "\v", "\f", "\x1C", "\x1D", "\x1E", "\xC2\x85", "\u2028", "\u2029"};
  std::vector<TextSpan> lines;
  std::size_t begin = 0;
  for (std::size_t at = 0; at < text.size();) {
    spend();
    const std::string_view character = utf8::first_character(text.substr(at));
    const std::size_t next = at + (text.substr(at, 2) == "\r\n" ? 2 : character.size());
    if (contains(breaks, character)) {
      add_piece(lines, {begin, keep_ends ? next : at});
      begin = next;
    }
    at = next;
  }
  if (begin < text.size()) add_piece(lines, {begin, text.size()});
  return lines;
}

Text with_case(const Text& text, Case wanted) {
  Text result;
  std::size_t at = 0;
  std::string_view previous;
  utf8::for_each_character(text.view(), [&](std::string_view character) {
    const auto code = static_cast<utf8proc_int32_t>(utf8::code_point(character));
    const bool raised = is_raised(wanted, previous);
    std::string changed;
    utf8::append(changed, raised ? utf8proc_toupper(code) : utf8proc_tolower(code));
    if (raised && character == "ß") changed = wanted == Case::upper ? "SS" : "Ss";
    if (!raised && character == "İ") changed += "\u0307";
    result.append(changed, text.origin(at));
    at += character.size();
    previous = character;
  });
  return result;
}

}  // namespace floret::jinja
