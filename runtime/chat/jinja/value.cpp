#include "runtime/chat/jinja/value.hpp"

#include <algorithm>
#include <bit>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/budget.hpp"
#include "runtime/chat/jinja/limits.hpp"
#include "runtime/tokenizer/utf8.hpp"

// NOLINTBEGIN(misc-no-recursion): values nest no deeper than max_nesting.
namespace floret::jinja {
namespace {

/// About what a value takes with nothing in it.
constexpr std::size_t least_weight = 64;

void check_weight(std::size_t weight) {
  if (weight > max_value_bytes) refuse("a value grows beyond {} bytes", max_value_bytes);
}

}  // namespace

struct Value::Contents {
  std::variant<Text, Items, Entries, Variables*, Callable> held;
  Sequence kind = Sequence::list;
  std::size_t weight = 0;
  int depth = 0;

  void include(const Value& inner) {
    weight += inner.weight();
    check_weight(weight);
    depth = std::max(depth, inner.contents_ ? inner.contents_->depth + 1 : 1);
    if (depth > max_nesting) refuse("a value nests more than {} levels deep", max_nesting);
  }
};

Value::Value(Type type, Contents contents) : type_(type) {
  if (const auto* text = std::get_if<Text>(&contents.held)) {
    contents.weight = text->size();
  } else if (const auto* items = std::get_if<Items>(&contents.held)) {
    for (const Value& item : *items) contents.include(item);
  } else if (const auto* entries = std::get_if<Entries>(&contents.held)) {
    for (const auto& [key, value] : *entries) {
      contents.include(key);
      contents.include(value);
    }
  } else if (const auto* method = std::get_if<Callable>(&contents.held); method && method->self) {
    contents.include(*method->self);
  }
  contents_ = std::make_shared<const Contents>(std::move(contents));
  spend(own_weight());
}

Value Value::undefined(std::string_view name) { return {Type::undefined, {Text(name)}}; }
Value Value::string(Text text) { return {Type::string, {std::move(text)}}; }
Value Value::mapping(Entries entries) { return {Type::mapping, {std::move(entries)}}; }
Value Value::name_space(Variables& variables) { return {Type::name_space, {&variables}}; }
Value Value::callable(Callable callable) { return {Type::callable, {std::move(callable)}}; }

Value Value::sequence(Items items, Sequence kind) {
  return {Type::sequence, {std::move(items), kind}};
}

Value Value::integer(std::int64_t value) {
  Value result;
  result.type_ = Type::integer;
  result.number_ = value;
  return result;
}

Value Value::none() {
  Value result;
  result.type_ = Type::none;
  return result;
}

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.type_ = Type::boolean;
  return result;
}

Value Value::real(double value) {
  Value result = integer(std::bit_cast<std::int64_t>(value));
  result.type_ = Type::real;
  return result;
}

Value Value::loop(const Value& sequence, std::size_t index) {
  Value result = count(index);
  result.type_ = Type::loop;
  result.contents_ = sequence.contents_;
  return result;
}

bool Value::is_true() const {
  switch (type_) {
    case Type::undefined:
    case Type::none: return false;
    case Type::boolean:
    case Type::integer:
    case Type::real: return as_real() != 0;
    case Type::string: return !text().empty();
    case Type::sequence: return kind() == Sequence::generator || !items().empty();
    case Type::mapping: return !entries().empty();
    default: return true;
  }
}

std::string Value::description() const {
  switch (type_) {
    case Type::undefined:
      if (!contents_) return "an undefined value";
      return fmt::format("the undefined '{}'",
                         printable(std::get<Text>(contents_->held).view(), 80));
    case Type::none: return "none";
    case Type::boolean: return "a boolean";
    case Type::integer: return "an integer";
    case Type::real: return "a float";
    case Type::string: return "a string";
    case Type::sequence: return kind() == Sequence::generator ? "a generator" : "a list";
    case Type::mapping: return "a mapping";
    case Type::name_space: return "a namespace";
    case Type::loop: return "a loop";
    case Type::callable: return fmt::format("the function '{}'", as_callable().name);
  }
  return {};
}

void Value::reject(std::string_view wanted) const {
  refuse("expected {}, and found {}", wanted, description());
}

template <class Part>
const Part& Value::part(bool has_it, std::string_view wanted) const {
  if (!has_it) reject(wanted);
  return std::get<Part>(contents_->held);
}

std::int64_t Value::as_integer() const {
  if (!is_integral()) reject("an integer");
  return number_;
}

double Value::as_real() const {
  if (!is_number()) reject("a number");
  return is(Type::real) ? std::bit_cast<double>(number_) : static_cast<double>(number_);
}

const Text& Value::text() const { return part<Text>(is(Type::string), "a string"); }
const Entries& Value::entries() const { return part<Entries>(is(Type::mapping), "a mapping"); }
Sequence Value::kind() const { return is(Type::sequence) ? contents_->kind : Sequence::list; }
const void* Value::identity() const { return contents_.get(); }

std::string_view Value::view() const {
  spend(text().size());
  return text().view();
}

std::optional<std::string_view> Value::optional_view() const {
  return is(Type::none) ? std::nullopt : std::optional(view());
}

const Items& Value::items() const {
  return part<Items>(is(Type::sequence) || is(Type::loop), "a list");
}

Variables& Value::variables() const {
  return *part<Variables*>(is(Type::name_space), "a namespace");
}

const Callable& Value::as_callable() const {
  return part<Callable>(is(Type::callable), "a function");
}

const Value* Value::find(const Value& key) const {
  for (const auto& [known, value] : entries()) {
    if (known == key) return &value;
  }
  return nullptr;
}

Value Value::elements() const {
  if (is(Type::sequence)) return *this;
  Items visited;
  if (is(Type::mapping)) {
    for (const auto& entry : entries()) visited.push_back(entry.first);
  } else if (is(Type::string)) {
    check_weight(text().size() * least_weight);
    std::size_t at = 0;
    utf8::for_each_character(view(), [&](std::string_view character) {
      visited.push_back(string(Text(character, text().origin(at))));
      at += character.size();
    });
  } else if (!is(Type::undefined)) {
    reject("something to iterate over");
  }
  return sequence(std::move(visited));
}

std::size_t Value::weight() const { return least_weight + (contents_ ? contents_->weight : 0); }

std::size_t Value::own_weight() const {
  if (is(Type::sequence)) return items().size() * sizeof(Value);
  if (is(Type::mapping)) return entries().size() * 2 * sizeof(Value);
  return is(Type::string) ? text().size() : 0;
}

bool operator==(const Value& left, const Value& right) {
  using Type = Value::Type;
  spend();
  if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.type() != right.type()) return false;
  if (left.identity() == right.identity() || left.is(Type::undefined)) return true;
  if (left.is(Type::string)) {
    return left.text().size() == right.text().size() && left.view() == right.text().view();
  }
  if (left.is(Type::sequence)) return left.kind() == right.kind() && left.items() == right.items();
  if (!left.is(Type::mapping) || left.entries().size() != right.entries().size()) return false;
  // Sorted, since a search for each key would be quadratic.
  std::map<std::string_view, const Value*> named;
  spend(right.own_weight());
  for (const auto& [key, value] : right.entries()) {
    if (key.is(Type::string)) named[key.view()] = &value;
  }
  return std::ranges::all_of(left.entries(), [&](const auto& entry) {
    const auto& [key, value] = entry;
    const Value* other = key.is(Type::string) ? named[key.view()] : right.find(key);
    return other != nullptr && *other == value;
  });
}

bool operator<(const Value& left, const Value& right) {
  using Type = Value::Type;
  spend();
  if (left.is_integral() && right.is_integral()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (left.is(Type::string) && right.is(Type::string)) return left.view() < right.view();
  if (!left.is(Type::sequence) || !right.is(Type::sequence)) {
    refuse("cannot order {} and {}", left.description(), right.description());
  }
  const auto [one, other] = std::ranges::mismatch(left.items(), right.items());
  return other != right.items().end() && (one == left.items().end() || *one < *other);
}

void put(Entries& entries, Value key, Value value) {
  const auto known = std::ranges::find(entries, key, &Entries::value_type::first);
  if (known == entries.end()) {
    entries.emplace_back(std::move(key), std::move(value));
  } else {
    known->second = std::move(value);
  }
}

}  // namespace floret::jinja
// NOLINTEND(misc-no-recursion)
