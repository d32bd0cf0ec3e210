#include "runtime/chat/jinja/formatting.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/printing.hpp"

namespace floret::jinja {
namespace {

constexpr std::size_t npos = std::string_view::npos;

[[noreturn]] void reject_field(std::string_view field) {
  refuse("the format '{}' is not supported", printable(field, 20));
}

const Value& value_at(const Items& values, std::size_t index) {
  if (index >= values.size()) refuse("a format has more fields than values");
  return values[index];
}

const Value& field_value(std::string_view field, const Arguments& arguments, std::size_t& next) {
  const std::string_view name = field.substr(1, field.size() - 2);
  if (!field.starts_with('{') || !field.ends_with('}')) reject_field(field);
  if (name.empty()) return value_at(arguments.positional, next++);
  if (name.size() == 1 && name[0] >= '0' && name[0] <= '9') {
    return value_at(arguments.positional, name[0] - '0');
  }
  const Value* named = arguments.find(name);
  if (named == nullptr) reject_field(field);
  return *named;
}

}  // namespace

Text format_percent(const Text& pattern, const Items& values) {
  Text text;
  std::size_t taken = 0;
  std::size_t used = 0;
  for (std::size_t at = 0; (at = pattern.view().find('%', taken)) != npos; taken = at + 2) {
    text.append(pattern.slice(taken, at));
    const std::string_view field = pattern.view().substr(at, 2);
    if (field == "%%") {
      text.append("%", pattern.origin(at));
    } else if (field == "%s") {
      text.append(to_text(value_at(values, used++)));
    } else if (field == "%r") {
      text.append(to_repr(value_at(values, used++)));
    } else if (field == "%d") {
      text.append(std::to_string(value_at(values, used++).as_integer()));
    } else {
      reject_field(pattern.view().substr(at));
    }
  }
  if (used < values.size()) refuse("a format has fewer fields than values");
  text.append(pattern.slice(taken, pattern.size()));
  return text;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  const std::string_view view = pattern.view();
  Text text;
  std::size_t taken = 0;
  std::size_t next = 0;
  for (std::size_t at = 0; (at = view.find_first_of("{}", taken)) != npos;) {
    if (view.substr(at + 1).starts_with(view[at])) {
      text.append(pattern.slice(taken, at + 1));
      taken = at + 2;
      continue;
    }
    text.append(pattern.slice(taken, at));
    taken = std::min(view.find('}', at), view.size() - 1) + 1;
    text.append(to_text(field_value(view.substr(at, taken - at), arguments, next)));
  }
  text.append(pattern.slice(taken, pattern.size()));
  return text;
}

}  // namespace floret::jinja
