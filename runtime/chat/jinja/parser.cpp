#include "runtime/chat/jinja/parser.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/chat/jinja/expression_parser.hpp"

// NOLINTBEGIN(misc-no-recursion): the cursor bounds it.
namespace floret::jinja {
namespace {

using Kind = Node::Kind;

class StatementParser {
public:
  explicit StatementParser(std::string_view source) : in_(lex(source)) {}

  /// Stops at the name of a tag that is one of `enders`, or without any at the end of the source.
  Node parse_block(std::initializer_list<std::string_view> enders) {
    in_.enter();
    Node block = in_.node(Kind::block);
    while (!in_.at(Lexeme::Kind::end)) {
      const Lexeme& opener = in_.take();
      if (opener.kind == Lexeme::Kind::text) {
        in_.attach(block, in_.node(Kind::output, {}, in_.literal(Value::string(opener.text))));
        continue;
      }
      if (opener.kind == Lexeme::Kind::open_output) {
        in_.attach(block, in_.node(Kind::output, {}, parse_expressions(in_)));
      } else if (std::ranges::any_of(enders, [&](auto ender) { return in_.at(ender); })) {
        break;
      } else {
        in_.attach(block, parse_statement());
      }
      in_.expect_close();
    }
    in_.leave();
    return block;
  }

private:
  Node parse_statement() {
    const std::string tag = in_.expect_name();
    if (tag == "if") return parse_if();
    if (tag == "for") return parse_for();
    if (tag == "set") return parse_set();
    if (tag == "macro") return parse_macro();
    if (tag == "filter") return in_.node(Kind::output, {}, parse_capture(true, "endfilter"));
    if (tag == "generation") return in_.node(Kind::generation, {}, parse_body("endgeneration"));
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) in_.reject(fmt::format("'{}' is not directly in a loop", tag));
      return in_.node(tag == "break" ? Kind::break_loop : Kind::continue_loop);
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      in_.reject(fmt::format("'{}' matches no open tag", tag));
    }
    in_.reject(fmt::format("the tag '{}' is not supported", tag));
  }

  /// From the end of the opening tag to after the name of the closing one. No `break` leaves it.
  Node parse_body(std::string_view ender) {
    in_.expect_close();
    const bool in_loop = std::exchange(in_loop_, false);
    Node body = parse_block({ender});
    in_loop_ = in_loop;
    in_.expect(ender);
    return body;
  }

  Node parse_if() {
    Node branch = in_.node(Kind::branch);
    do {
      in_.attach(branch, parse_expressions(in_));
      in_.expect_close();
      in_.attach(branch, parse_block({"elif", "else", "endif"}));
    } while (in_.skip("elif"));
    if (in_.skip("else")) {
      in_.expect_close();
      in_.attach(branch, in_.literal(Value::boolean(true)));
      in_.attach(branch, parse_block({"endif"}));
    }
    in_.expect("endif");
    return branch;
  }

  Node parse_target() {
    if (in_.skip("(")) {
      in_.enter();
      Node inner = parse_targets();
      in_.leave();
      in_.expect(")");
      return inner;
    }
    Node target = in_.node(Kind::variable, in_.expect_name());
    if (in_.skip(".")) return in_.node(Kind::attribute, in_.expect_name(), std::move(target));
    return target;
  }

  Node parse_targets() {
    Node first = parse_target();
    if (!in_.at(",")) return first;
    Node tuple = in_.node(Kind::tuple, {}, std::move(first));
    while (in_.skip(",")) in_.attach(tuple, parse_target());
    return tuple;
  }

  Node parse_for() {
    Node loop = in_.node(Kind::loop, {}, parse_targets());
    in_.expect("in");
    in_.attach(loop, parse_expressions(in_, Choices::excluded));
    in_.attach(loop, in_.skip("if") ? parse_expression(in_) : in_.literal(Value::boolean(true)));
    if (in_.skip("recursive")) in_.reject("a 'recursive' loop is not supported");
    in_.expect_close();
    const bool in_loop = std::exchange(in_loop_, true);
    in_.attach(loop, parse_block({"else", "endfor"}));
    in_loop_ = in_loop;
    if (in_.skip("else")) {
      in_.attach(loop, parse_body("endfor"));
    } else {
      in_.attach(loop, in_.node(Kind::block));
      in_.expect("endfor");
    }
    return loop;
  }

  /// A body as a value, through the filters that its opening tag names.
  Node parse_capture(bool starts_with_filter, std::string_view ender) {
    std::vector<Node> filters;
    while (std::exchange(starts_with_filter, false) || in_.skip("|")) {
      filters.push_back(parse_filter(in_, {}));
    }
    Node value = in_.node(Kind::capture, {}, parse_body(ender));
    for (Node& filter : filters) {
      in_.attach(filter, std::move(value));  // Takes the place of the empty operand.
      std::swap(filter.parts.front(), filter.parts.back());
      filter.parts.pop_back();
      value = std::move(filter);
    }
    return value;
  }

  Node parse_set() {
    Node assign = in_.node(Kind::assign, {}, parse_targets());
    in_.attach(assign, in_.skip("=") ? parse_expressions(in_) : parse_capture(false, "endset"));
    return assign;
  }

  Node parse_macro() {
    Node macro = in_.node(Kind::macro, in_.expect_name());
    in_.expect("(");
    while (!in_.at(")")) {
      const std::string name = in_.expect_name();
      Node fallback = in_.skip("=") ? parse_expression(in_) : in_.literal(Value::undefined(name));
      in_.attach(macro, in_.node(Kind::keyword, name, std::move(fallback)));
      if (!in_.skip(",")) break;
    }
    in_.expect(")");
    in_.attach(macro, parse_body("endmacro"));
    return macro;
  }

  Cursor in_;
  bool in_loop_ = false;
};

}  // namespace

Node parse_template(std::string_view source) { return StatementParser(source).parse_block({}); }

}  // namespace floret::jinja
// NOLINTEND(misc-no-recursion)
