#include "runtime/chat/jinja/lexer.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/strings.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret::jinja {
namespace {

using Kind = Lexeme::Kind;
constexpr std::size_t npos = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

/// Jinja reads every line end as "\n", and drops one at the very end.
std::string with_plain_line_ends(std::string_view source) {
  std::string plain;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") plain += source[i] == '\r' ? '\n' : source[i];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
public:
  explicit Lexer(std::string_view source) : source_(with_plain_line_ends(source)), rest_(source_) {}

  std::vector<Lexeme> run() {
    while (read_text()) {
      const char kind = take(2)[1];
      if (peek() == '-' || peek() == '+') take(1);
      if (kind == '#') {
        skip_comment();
      } else {
        read_tag(kind == '{');
      }
    }
    add(Kind::end, "");
    return std::move(lexemes_);
  }

private:
  [[noreturn]] void reject(std::string_view cause) const { refuse("line {}: {}", line_, cause); }
  char peek(std::size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  void add(Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }
  void skip_space() { take(rest_.size() - stripped(rest_, Ends::left).size()); }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }

  /// Whether a tag follows.
  bool read_text() {
    std::size_t size = rest_.find('{');
    while (size != npos && !contains(std::string_view("{%#"), peek(size + 1))) {
      size = rest_.find('{', size + 1);
    }
    std::string_view text = rest_.substr(0, size);
    if (size != npos && peek(size + 2) == '-') {
      text = stripped(text, Ends::right);
    } else if (size != npos && peek(size + 2) != '+' && peek(size + 1) != '{') {
      const std::size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line_) && stripped(text.substr(last_line), Ends::left).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(Kind::text, text);
    take(size);
    return size != npos;
  }

  void skip_after_tag(char sign, bool is_output) {
    if (sign == '-') {
      skip_space();
    } else if (sign != '+' && !is_output && peek() == '\n') {
      take(1);
    }
  }

  void skip_comment() {
    const std::size_t size = rest_.find("#}");
    if (size == npos) reject("a comment is not closed");
    const char sign = size > 0 ? rest_[size - 1] : ' ';
    take(size + 2);
    skip_after_tag(sign, false);
  }

  void read_tag(bool is_output) {
    add(is_output ? Kind::open_output : Kind::open_tag, "");
    const std::string_view closer = is_output ? "}}" : "%}";
    int open_braces = 0;
    for (skip_space();; skip_space()) {
      if (rest_.empty()) reject(fmt::format("expected '{}', and found the end", closer));
      const char sign = peek();
      const std::size_t signs = sign == '-' || (sign == '+' && !is_output) ? 1 : 0;
      if (open_braces <= 0 && rest_.substr(signs).starts_with(closer)) {
        add(Kind::close, closer);
        take(signs + closer.size());
        skip_after_tag(sign, is_output);
        return;
      }
      if (sign == '{') ++open_braces;
      if (sign == '}') --open_braces;
      read_lexeme();
    }
  }

  void read_lexeme() {
    static constexpr std::array<std::string_view, 6> pairs = {"//", "**", "==", "!=", "<=", ">="};
    if (is_letter(peek())) {
      std::size_t size = 1;
      while (is_letter(peek(size)) || is_digit(peek(size))) ++size;
      // What such a block holds may not be readable, so the parser would come too late.
      if (lexemes_.back().kind == Kind::open_tag && rest_.substr(0, size) == "raw") {
        reject("the tag 'raw' is not supported");
      }
      add(Kind::name, take(size));
    } else if (is_digit(peek())) {
      read_number();
    } else if (peek() == '"' || peek() == '\'') {
      read_string();
    } else if (contains(pairs, rest_.substr(0, 2))) {
      add(Kind::symbol, take(2));
    } else if (contains(std::string_view("+-*/%~[](){}<>=.:|,"), peek())) {
      add(Kind::symbol, take(1));
    } else {
      reject(fmt::format("unexpected '{}'", printable(utf8::first_character(rest_), 8)));
    }
  }

  void read_number() {
    const auto digits_from = [&](std::size_t at) {
      while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
      return at;
    };
    std::size_t size = digits_from(0);
    const bool is_index = lexemes_.back().kind == Kind::symbol && lexemes_.back().text == ".";
    if (!is_index && peek(size) == '.' && is_digit(peek(size + 1))) size = digits_from(size + 1);
    if (!is_index && (peek(size) == 'e' || peek(size) == 'E')) {
      const std::size_t first = size + (peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
      if (is_digit(peek(first))) size = digits_from(first);
    }
    add(Kind::number, take(size));
    std::erase(lexemes_.back().text, '_');
  }

  void read_string() {
    add(Kind::string, "");
    std::string& value = lexemes_.back().text;
    const char quote = take(1)[0];
    while (!rest_.empty() && peek() != quote) {
      if (peek() == '\\') {
        read_escape(value);
      } else {
        value += take(1);
      }
    }
    if (rest_.empty()) refuse("line {}: a string is not closed", lexemes_.back().line);
    take(1);
  }

  void read_escape(std::string& value) {
    static constexpr std::string_view letters = "\\'\"abfnrtv";
    static constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    static constexpr std::string_view hexadecimal = "xuU";
    take(1);
    if (const std::size_t known = letters.find(peek()); known != npos) {
      take(1);
      value += meanings[known];
    } else if (const std::size_t width = hexadecimal.find(peek()); width != npos) {
      take(1);
      read_code(2U << width, 16, value);
    } else if (const auto size = rest_.substr(0, 4).find_first_not_of("01234567"); size > 0) {
      read_code(std::min<std::size_t>(size, 3), 8, value);
    } else if (peek() == 'N') {
      reject("the escape '\\N' is not supported");
    } else if (peek() == '\n') {
      take(1);
    } else {
      value += '\\';
    }
  }

  void read_code(std::size_t size, int base, std::string& value) {
    const std::string_view digits = take(size);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, base).ptr;
    if (end != digits.end() || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      reject("an escape names no character");
    }
    utf8::append(value, code);
  }

  std::string source_;
  std::string_view rest_;
  int line_ = 1;
  bool starts_line_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) { return Lexer(source).run(); }

}  // namespace floret::jinja
