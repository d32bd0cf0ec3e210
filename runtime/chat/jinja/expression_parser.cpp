#include "runtime/chat/jinja/expression_parser.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/core.h>

#include "runtime/base/contains.hpp"
#include "runtime/chat/jinja/builtins.hpp"

// NOLINTBEGIN(misc-no-recursion): the cursor bounds it.
namespace floret::jinja {
namespace {

using Kind = Node::Kind;

/// Calls `parse_one` for each item up to `closer`, which a comma may precede.
template <class Parse>
void parse_list(Cursor& in, std::string_view closer, Parse parse_one) {
  while (!in.at(closer)) {
    parse_one();
    if (!in.skip(",")) break;
  }
  in.expect(closer);
}

void parse_arguments(Cursor& in, Node& call) {
  parse_list(in, ")", [&] {
    if (in.at("*")) in.reject("unpacking arguments with '*' is not supported");
    if (in.skip("**")) {
      in.attach(call, in.node(Kind::keyword, {}, parse_expression(in)));
    } else if (in.at(Lexeme::Kind::name) && in.at("=", 1)) {
      const std::string name = in.take().text;
      in.take();
      in.attach(call, in.node(Kind::keyword, name, parse_expression(in)));
    } else {
      in.attach(call, parse_expression(in));
    }
  });
}

Node parse_number(Cursor& in) {
  const std::string& digits = in.take().text;
  const auto read = [&](auto number) {
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
      in.reject(fmt::format("the number {} is out of range", digits));
    }
    return number;
  };
  const bool is_real = digits.find_first_of(".eE") != std::string::npos;
  return in.literal(is_real ? Value::real(read(0.0)) : Value::integer(read(std::int64_t{})));
}

Node parse_name(Cursor& in) {
  const std::string& name = in.take().text;
  if (name == "true" || name == "True") return in.literal(Value::boolean(true));
  if (name == "false" || name == "False") return in.literal(Value::boolean(false));
  if (name == "none" || name == "None") return in.literal(Value::none());
  const bool lacking = in.at("(") && (name == "lipsum" || name == "cycler" || name == "joiner");
  if (lacking || name == "varargs") in.reject(fmt::format("'{}' is not supported", name));
  return in.node(Kind::variable, name);
}

Node parse_primary(Cursor& in) {
  if (in.at(Lexeme::Kind::name)) return parse_name(in);
  if (in.at(Lexeme::Kind::number)) return parse_number(in);
  if (in.at(Lexeme::Kind::string)) {
    Text joined;
    while (in.at(Lexeme::Kind::string)) joined.append(in.take().text);
    return in.literal(Value::string(std::move(joined)));
  }
  if (in.skip("(")) {
    Node inner = in.at(")") ? in.node(Kind::tuple) : parse_expressions(in);
    in.expect(")");
    return inner;
  }
  if (in.skip("[")) {
    Node list = in.node(Kind::list);
    parse_list(in, "]", [&] { in.attach(list, parse_expression(in)); });
    return list;
  }
  if (!in.skip("{")) in.reject_unexpected("an expression");
  Node mapping = in.node(Kind::mapping);
  parse_list(in, "}", [&] {
    in.attach(mapping, parse_expression(in));
    in.expect(":");
    in.attach(mapping, parse_expression(in));
  });
  return mapping;
}

Node parse_subscript(Cursor& in, Node owner) {
  const auto parse_bound = [&] {
    return in.at(":") || in.at("]") ? in.literal(Value::none()) : parse_expression(in);
  };
  Node access = in.node(Kind::item, {}, std::move(owner), parse_bound());
  if (in.skip(":")) {
    access.kind = Kind::slice;
    in.attach(access, parse_bound());
    in.skip(":");
    in.attach(access, parse_bound());
  }
  in.expect("]");
  return access;
}

Node parse_postfix(Cursor& in, Node node) {
  while (true) {
    if (in.skip("[")) {
      node = parse_subscript(in, std::move(node));
    } else if (in.skip("(")) {
      node = in.node(Kind::call, {}, std::move(node));
      parse_arguments(in, node);
    } else if (!in.skip(".")) {
      return node;
    } else if (in.at(Lexeme::Kind::number)) {
      node = in.node(Kind::item, {}, std::move(node), parse_number(in));
    } else {
      node = in.node(Kind::attribute, {}, std::move(node));
      node.value = Value::string(in.expect_name());
    }
  }
}

Node parse_test(Cursor& in, Node operand) {
  const bool negated = in.skip("not");
  Node test = in.node(Kind::test, in.expect_name(), std::move(operand));
  if (!has_test(test.name)) in.reject(fmt::format("the test '{}' is not supported", test.name));
  const bool word = in.at(Lexeme::Kind::name) && !in.at("else") && !in.at("or") && !in.at("and");
  if (in.skip("(")) {
    parse_arguments(in, test);
  } else if (word || in.at(Lexeme::Kind::string) || in.at(Lexeme::Kind::number) || in.at("[") ||
             in.at("{")) {
    in.attach(test, parse_postfix(in, parse_primary(in)));
  }
  if (negated) return in.node(Kind::negation, {}, std::move(test));
  return test;
}

Node parse_signed(Cursor& in) {
  if (!in.at("-") && !in.at("+")) return parse_postfix(in, parse_primary(in));
  const std::string sign = in.take().text;
  in.enter();
  Node operand = parse_signed(in);
  in.leave();
  return in.node(Kind::sign, sign, std::move(operand));
}

Node parse_filtered(Cursor& in) {
  Node node = parse_signed(in);
  while (in.at("|") || in.at("is")) {
    const auto parse = in.take().text == "|" ? parse_filter : parse_test;
    node = parse(in, std::move(node));
  }
  return node;
}

/// From the loosest to the tightest. In Jinja all of them group to the left.
constexpr std::array<std::array<std::string_view, 4>, 4> operators = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

Node parse_arithmetic(Cursor& in, std::size_t level = 0) {
  if (level == operators.size()) return parse_filtered(in);
  Node left = parse_arithmetic(in, level + 1);
  while (in.at(Lexeme::Kind::symbol) && contains(operators[level], in.peek().text)) {
    left = in.node(Kind::arithmetic, in.take().text, std::move(left));
    in.attach(left, parse_arithmetic(in, level + 1));
  }
  return left;
}

std::optional<std::string> take_comparison(Cursor& in) {
  for (const std::string_view word : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
    if (in.skip(word)) return std::string(word);
  }
  if (!in.at("not") || !in.at("in", 1)) return std::nullopt;
  in.take();
  in.take();
  return "not in";
}

/// One comparison holds a whole chain: each later operand is a `keyword` named after its operator.
Node parse_comparison(Cursor& in) {
  Node chain = in.node(Kind::comparison, {}, parse_arithmetic(in));
  while (const auto word = take_comparison(in)) {
    in.attach(chain, in.node(Kind::keyword, *word, parse_arithmetic(in)));
  }
  if (chain.parts.size() == 1) return std::move(chain.parts[0]);
  chain.line = chain.parts[1].line;
  return chain;
}

Node parse_negation(Cursor& in) {
  if (!in.skip("not")) return parse_comparison(in);
  in.enter();
  Node operand = parse_negation(in);
  in.leave();
  return in.node(Kind::negation, {}, std::move(operand));
}

Node parse_conjunction(Cursor& in) {
  Node left = parse_negation(in);
  while (in.skip("and")) left = in.node(Kind::conjunction, {}, std::move(left), parse_negation(in));
  return left;
}

Node parse_disjunction(Cursor& in) {
  Node left = parse_conjunction(in);
  while (in.skip("or")) {
    left = in.node(Kind::disjunction, {}, std::move(left), parse_conjunction(in));
  }
  return left;
}

}  // namespace

Node parse_expression(Cursor& in, Choices choices) {
  in.enter();
  Node node = parse_disjunction(in);
  while (choices == Choices::allowed && in.skip("if")) {
    node = in.node(Kind::choice, {}, parse_disjunction(in), std::move(node));
    in.attach(node, in.skip("else") ? parse_expression(in) : in.literal({}));
  }
  in.leave();
  return node;
}

Node parse_expressions(Cursor& in, Choices choices) {
  Node first = parse_expression(in, choices);
  if (!in.at(",")) return first;
  Node tuple = in.node(Kind::tuple, {}, std::move(first));
  while (in.skip(",") && !in.at(")") && !in.at(Lexeme::Kind::close)) {
    in.attach(tuple, parse_expression(in, choices));
  }
  return tuple;
}

Node parse_filter(Cursor& in, Node operand) {
  Node filter = in.node(Kind::filter, in.expect_name(), std::move(operand));
  if (!has_filter(filter.name)) {
    in.reject(fmt::format("the filter '{}' is not supported", filter.name));
  }
  if (in.skip("(")) parse_arguments(in, filter);
  return filter;
}

}  // namespace floret::jinja
// NOLINTEND(misc-no-recursion)
