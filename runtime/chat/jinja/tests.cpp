#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/budget.hpp"
#include "runtime/chat/jinja/builtins.hpp"
#include "runtime/chat/jinja/operators.hpp"
#include "runtime/chat/jinja/printing.hpp"
#include "runtime/chat/jinja/strings.hpp"

namespace floret::jinja {
namespace {

using Type = Value::Type;
using Test = bool (*)(const Value&);

template <Type... types>
bool is_one_of(const Value& value) {
  return (value.is(types) || ...);
}

bool is_iterable(const Value& value) {
  return is_one_of<Type::undefined, Type::string, Type::sequence, Type::mapping>(value);
}

bool leaves(const Value& value, const Value& divisor, int rest) {
  return calculate("%", value, divisor) == Value::integer(rest);
}

template <Case wanted, Case other>
bool has_case(const Value& value) {
  const Text text = to_text(value);
  return with_case(text, wanted).view() == text.view() &&
         with_case(text, other).view() != text.view();
}

/// Those without an argument.
const std::map<std::string_view, Test> properties = {
    {"boolean", is_one_of<Type::boolean>},
    {"callable", is_one_of<Type::callable, Type::undefined, Type::loop>},
    {"defined", [](const Value& v) { return !v.is(Type::undefined); }},
    {"even", [](const Value& v) { return leaves(v, Value::integer(2), 0); }},
    {"false", [](const Value& v) { return v.is(Type::boolean) && !v.is_true(); }},
    {"float", is_one_of<Type::real>},
    {"integer", is_one_of<Type::integer>},
    {"iterable", is_iterable},
    {"lower", has_case<Case::lower, Case::upper>},
    {"mapping", is_one_of<Type::mapping>},
    {"none", is_one_of<Type::none>},
    {"number", [](const Value& v) { return v.is_number(); }},
    {"odd", [](const Value& v) { return leaves(v, Value::integer(2), 1); }},
    {"sequence", [](const Value& v) { return is_iterable(v) && v.kind() != Sequence::generator; }},
    {"string", is_one_of<Type::string>},
    {"true", [](const Value& v) { return v.is(Type::boolean) && v.is_true(); }},
    {"undefined", is_one_of<Type::undefined>},
    {"upper", has_case<Case::upper, Case::lower>},
};

const std::map<std::string_view, std::string_view> comparisons = {
    {"==", "=="}, {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},         {"ne", "!="}, {"<", "<"},
    {"lt", "<"},  {"<=", "<="}, {"le", "<="},      {"lessthan", "<"},    {">", ">"},   {"gt", ">"},
    {">=", ">="}, {"ge", ">="}, {"in", "in"},      {"greaterthan", ">"},
};

}  // namespace

bool has_test(std::string_view name) {
  return properties.contains(name) || comparisons.contains(name) || name == "divisibleby" ||
         name == "sameas";
}

bool apply_test(const Value& operand, const Arguments& arguments) {
  spend();
  const std::string_view name = arguments.callee;
  if (!has_test(name)) refuse("the test '{}' is not supported", printable(name, 40));
  if (const auto property = properties.find(name); property != properties.end()) {
    arguments.expect_none();
    return property->second(operand);
  }
  const Value other = arguments.only();
  if (name == "divisibleby") return leaves(operand, other, 0);
  if (name == "sameas") {
    return operand.type() == other.type() && operand.identity() == other.identity() &&
           operand == other;
  }
  return compare(comparisons.at(name), operand, other);
}

}  // namespace floret::jinja
