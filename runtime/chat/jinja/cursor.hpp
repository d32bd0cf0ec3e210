#pragma once

#include <utility>

#include "runtime/chat/jinja/lexer.hpp"
#include "runtime/chat/jinja/syntax.hpp"

namespace floret::jinja {

/// The parsers' place among the lexemes. It bounds their recursion, and the trees that they make.
class Cursor {
public:
  explicit Cursor(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  const Lexeme& peek(std::size_t ahead = 0) const;
  bool at(Lexeme::Kind kind) const { return peek().kind == kind; }
  /// Whether a name or a symbol is this one.
  bool at(std::string_view word, std::size_t ahead = 0) const;
  const Lexeme& take();
  bool skip(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  void expect_close();

  [[noreturn]] void reject(std::string_view cause) const;
  [[noreturn]] void reject_unexpected(std::string_view wanted) const;

  /// A node at the line of the last lexeme taken.
  template <class... Parts>
  Node node(Node::Kind kind, std::string_view name = {}, Parts... parts) const {
    Node made{kind, line_, std::string(name)};
    (attach(made, std::move(parts)), ...);
    return made;
  }
  Node literal(Value value) const { return {Node::Kind::literal, line_, {}, std::move(value)}; }
  void attach(Node& parent, Node part) const;

  /// Around each step of recursion. An error ends the parse, and needs no `leave`.
  void enter();
  void leave() { --nesting_; }

private:
  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int line_ = 1;
  int nesting_ = 0;
};

}  // namespace floret::jinja
