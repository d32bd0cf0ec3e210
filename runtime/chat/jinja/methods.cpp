#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/builtins.hpp"
#include "runtime/chat/jinja/formatting.hpp"
#include "runtime/chat/jinja/strings.hpp"

namespace floret::jinja {
namespace {

using Type = Value::Type;
using Methods = std::map<std::string_view, Value (*)(const Value& self, const Arguments&)>;

Value pieces_of(const Text& text, const std::vector<TextSpan>& spans) {
  Items pieces;
  pieces.reserve(spans.size());
  for (const auto& [begin, end] : spans) pieces.push_back(Value::string(text.slice(begin, end)));
  return Value::sequence(std::move(pieces));
}

template <Ends ends>
Value strip_method(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind({{"chars", Value::none()}});
  return Value::string(strip(self.text(), ends, characters.optional_view()));
}

template <Ends from>
Value split_method(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] =
      arguments.bind({{"sep", Value::none()}, {"maxsplit", Value::integer(-1)}});
  return pieces_of(self.text(),
                   split_text(self.view(), separator.optional_view(), limit.as_integer(), from));
}

Value splitlines(const Value& self, const Arguments& arguments) {
  const auto [keep_ends] = arguments.bind({{"keepends", Value::boolean(false)}});
  return pieces_of(self.text(), split_lines(self.view(), keep_ends.is_true()));
}

template <Case wanted>
Value case_method(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::string(with_case(self.text(), wanted));
}

bool has_at(Ends end, const Value& self, const Value& part) {
  const std::string_view text = self.text().view();
  return end == Ends::left ? text.starts_with(part.view()) : text.ends_with(part.view());
}

template <Ends end>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Value given = arguments.only();
  const auto fits = [&](const Value& part) { return has_at(end, self, part); };
  return Value::boolean(given.kind() == Sequence::tuple ? std::ranges::any_of(given.items(), fits)
                                                        : fits(given));
}

template <Ends end>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const Value part = arguments.only();
  if (!has_at(end, self, part)) return self;
  const std::size_t begin = end == Ends::left ? part.text().size() : 0;
  return Value::string(self.text().slice(begin, begin + self.text().size() - part.text().size()));
}

template <Ends from>
Value find_method(const Value& self, const Arguments& arguments) {
  const Value part = arguments.only();
  const std::size_t at = from == Ends::left ? find_text(self.view(), part.view())
                                            : find_last_text(self.view(), part.view());
  if (at == std::string_view::npos) return Value::integer(-1);
  return Value::count(count_characters(self.view().substr(0, at)));
}

Value count_parts(const Value& self, const Arguments& arguments) {
  const Value part = arguments.only();
  if (part.text().empty()) return Value::count(count_characters(self.view()) + 1);
  return Value::count(split_text(self.view(), part.view(), -1, Ends::left).size() - 1);
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const auto [old, fresh, limit] =
      arguments.bind({{"old"}, {"new"}, {"count", Value::integer(-1)}});
  return Value::string(replace_text(self.text(), old.view(), fresh.text(), limit.as_integer()));
}

Value join_method(const Value& self, const Arguments& arguments) {
  const Value parts = arguments.only().elements();
  Text joined;
  for (const Value& part : parts.items()) {
    if (&part != parts.items().data()) joined.append(self.text());
    joined.append(part.text());
  }
  return Value::string(std::move(joined));
}

Value format_method(const Value& self, const Arguments& arguments) {
  return Value::string(format_braces(self.text(), arguments));
}

const Methods string_methods = {
    {"capitalize", case_method<Case::capitalized>},
    {"count", count_parts},
    {"endswith", has_affix<Ends::right>},
    {"find", find_method<Ends::left>},
    {"format", format_method},
    {"join", join_method},
    {"lower", case_method<Case::lower>},
    {"lstrip", strip_method<Ends::left>},
    {"removeprefix", remove_affix<Ends::left>},
    {"removesuffix", remove_affix<Ends::right>},
    {"replace", replace_method},
    {"rfind", find_method<Ends::right>},
    {"rsplit", split_method<Ends::right>},
    {"rstrip", strip_method<Ends::right>},
    {"split", split_method<Ends::left>},
    {"splitlines", splitlines},
    {"startswith", has_affix<Ends::left>},
    {"strip", strip_method<Ends::both>},
    {"title", case_method<Case::title>},
    {"upper", case_method<Case::upper>},
};

Value get_method(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", Value::none()}});
  const Value* found = self.find(key);
  return found == nullptr ? fallback : *found;
}

/// items, keys and values.
Value view_method(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (arguments.callee == "keys") return self.elements();
  const bool pairs = arguments.callee == "items";
  Items items;
  for (const auto& [key, value] : self.entries()) {
    items.push_back(pairs ? Value::sequence({key, value}, Sequence::tuple) : value);
  }
  return Value::sequence(std::move(items));
}

const Methods mapping_methods = {
    {"get", get_method}, {"items", view_method}, {"keys", view_method}, {"values", view_method}};

Value index_method(const Value& self, const Arguments& arguments) {
  const auto found = std::ranges::find(self.items(), arguments.only());
  if (found == self.items().end()) refuse("'index' does not find its argument in the list");
  return Value::integer(found - self.items().begin());
}

Value count_items(const Value& self, const Arguments& arguments) {
  return Value::integer(std::ranges::count(self.items(), arguments.only()));
}

const Methods sequence_methods = {{"count", count_items}, {"index", index_method}};

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) refuse("'cycle' needs an argument");
  return arguments.positional[self.loop_index() % arguments.positional.size()];
}

const Methods loop_methods = {{"cycle", cycle}};

const Methods& methods_of(const Value& self) {
  static const Methods none;
  switch (self.type()) {
    case Type::string: return string_methods;
    case Type::mapping: return mapping_methods;
    case Type::sequence: return sequence_methods;
    case Type::loop: return loop_methods;
    default: return none;
  }
}

}  // namespace

bool has_method(const Value& self, std::string_view name) {
  return methods_of(self).contains(name);
}

Value call_method(const Value& self, const Arguments& arguments) {
  return methods_of(self).at(arguments.callee)(self, arguments);
}

}  // namespace floret::jinja
