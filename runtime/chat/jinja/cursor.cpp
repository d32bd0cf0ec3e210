#include "runtime/chat/jinja/cursor.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/limits.hpp"

namespace floret::jinja {

const Lexeme& Cursor::peek(std::size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

bool Cursor::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& next = peek(ahead);
  return (next.kind == Lexeme::Kind::name || next.kind == Lexeme::Kind::symbol) &&
         next.text == word;
}

const Lexeme& Cursor::take() {
  const Lexeme& taken = peek();
  ++next_;
  line_ = taken.line;
  return taken;
}

bool Cursor::skip(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void Cursor::expect(std::string_view word) {
  if (!skip(word)) reject_unexpected(fmt::format("'{}'", word));
}

std::string Cursor::expect_name() {
  if (!at(Lexeme::Kind::name)) reject_unexpected("a name");
  return take().text;
}

void Cursor::expect_close() {
  if (!at(Lexeme::Kind::close)) reject_unexpected("the end of the tag");
  take();
}

void Cursor::reject(std::string_view cause) const {
  refuse("line {}: {}", line_, printable(cause, 200));
}

void Cursor::reject_unexpected(std::string_view wanted) const {
  const std::string found =
      at(Lexeme::Kind::end) ? "the end" : fmt::format("'{}'", printable(peek().text, 40));
  refuse("line {}: expected {}, and found {}", peek().line, wanted, found);
}

void Cursor::attach(Node& parent, Node part) const {
  parent.depth = std::max(parent.depth, part.depth + 1);
  if (parent.depth > max_depth)
    reject(fmt::format("more than {} operations in a chain", max_depth));
  parent.parts.push_back(std::move(part));
}

void Cursor::enter() {
  if (++nesting_ > max_nesting)
    reject(fmt::format("it nests more than {} levels deep", max_nesting));
}

}  // namespace floret::jinja
