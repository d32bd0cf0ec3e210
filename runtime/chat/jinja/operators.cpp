#include "runtime/chat/jinja/operators.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/builtins.hpp"
#include "runtime/chat/jinja/formatting.hpp"
#include "runtime/chat/jinja/limits.hpp"
#include "runtime/chat/jinja/printing.hpp"
#include "runtime/chat/jinja/strings.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret::jinja {
namespace {

using Type = Value::Type;

std::int64_t calculate_integers(std::string_view operation, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflows = false;
  if (operation == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (operation == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (operation == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (operation == "**") {
    // Beyond 64 factors, only 0, 1 and -1 fit.
    for (auto left = std::min(b, 64 + b % 2); left > 0; --left) {
      overflows = __builtin_mul_overflow(result, a, &result) || overflows;
    }
  } else if (b == -1) {
    overflows = __builtin_sub_overflow(0, operation == "%" ? 0 : a, &result);
  } else {
    const std::int64_t lower = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;  // Python rounds down.
    result = operation == "%" ? a % b + lower * b : a / b - lower;
  }
  if (overflows) refuse("{} {} {} does not fit in 64 bits", a, operation, b);
  return result;
}

Value calculate_numbers(std::string_view operation, const Value& left, const Value& right) {
  const double a = left.as_real();
  const double b = right.as_real();
  if (b == 0 && (operation[0] == '/' || operation == "%")) refuse("division by zero");
  if (operation == "/") return Value::real(a / b);
  if (left.is_integral() && right.is_integral() && (operation != "**" || b >= 0)) {
    return Value::integer(calculate_integers(operation, left.as_integer(), right.as_integer()));
  }
  if (operation == "+") return Value::real(a + b);
  if (operation == "-") return Value::real(a - b);
  if (operation == "*") return Value::real(a * b);
  if (operation == "**") return Value::real(std::pow(a, b));
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return Value::real(operation == "%" ? rest : std::round((a - rest) / b));
}

Value repeat(const Value& value, std::int64_t times) {
  const std::size_t count = value.own_weight() == 0 ? 0 : std::max<std::int64_t>(times, 0);
  if (value.is(Type::string)) {
    Text text;
    for (std::size_t i = 0; i < count; ++i) text.append(value.text());
    return Value::string(std::move(text));
  }
  const Items& once = value.items();
  if (count > max_value_bytes / value.weight()) {
    refuse("a value grows beyond {} bytes", max_value_bytes);
  }
  Items items;
  for (std::size_t i = 0; i < count; ++i) items.insert(items.end(), once.begin(), once.end());
  return Value::sequence(std::move(items), value.kind());
}

bool holds(const Value& container, const Value& part) {
  if (container.is(Type::string)) {
    return find_text(container.view(), part.view()) != std::string_view::npos;
  }
  if (container.is(Type::mapping)) return container.find(part) != nullptr;
  return contains(container.elements().items(), part);
}

std::optional<Value> loop_attribute(const Value& loop, std::string_view name) {
  const Items& items = loop.items();
  const std::size_t index = loop.loop_index();
  if (name == "index") return Value::count(index + 1);
  if (name == "index0") return Value::count(index);
  if (name == "revindex") return Value::count(items.size() - index);
  if (name == "revindex0") return Value::count(items.size() - index - 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(index + 1 == items.size());
  if (name == "length") return Value::count(items.size());
  if (name == "depth") return Value::count(1);
  if (name == "depth0") return Value::count(0);
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && index + 1 < items.size()) return items[index + 1];
  return std::nullopt;
}

/// Where each character starts, and the last ends.
std::vector<std::uint32_t> character_offsets(std::string_view text) {
  std::vector<std::uint32_t> offsets;
  for (std::uint32_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || !utf8::is_continuation(text[at])) offsets.push_back(at);
  }
  return offsets;
}

std::optional<Value> find_item(const Value& owner, const Value& key) {
  if (owner.is(Type::mapping)) {
    const Value* found = owner.find(key);
    return found == nullptr ? std::nullopt : std::optional(*found);
  }
  if (!key.is_integral() || (!owner.is(Type::string) && !owner.is(Type::sequence))) return {};
  const auto size = static_cast<std::int64_t>(
      owner.is(Type::string) ? count_characters(owner.view()) : owner.items().size());
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return std::nullopt;
  if (owner.is(Type::sequence)) return owner.items()[index];
  return slice_of(owner, Value::integer(index), Value::integer(index + 1), Value::none());
}

std::optional<Value> find_attribute(const Value& owner, const Value& key) {
  if (owner.is(Type::undefined)) owner.reject("something to look into");
  if (!key.is(Type::string)) return std::nullopt;
  const std::string_view name = key.view();
  if (has_method(owner, name)) return Value::callable({std::string(name), owner});
  if (owner.is(Type::loop)) return loop_attribute(owner, name);
  if (!owner.is(Type::name_space)) return std::nullopt;
  const auto found = owner.variables().find(name);
  return found == owner.variables().end() ? std::nullopt : std::optional(found->second);
}

Value missing(const Value& key) {
  return Value::undefined(key.is(Type::string) ? key.view() : "item");
}

/// Calls `visit` with each index that a slice of `size` things takes.
template <class Visit>
void for_each_index(std::int64_t size, const Value& start, const Value& stop, const Value& step,
                    Visit visit) {
  const std::int64_t stride =
      step.is(Type::none) ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) refuse("a slice's step is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto bound = [&](const Value& given, std::int64_t otherwise) {
    if (given.is(Type::none)) return otherwise;
    return std::clamp(given.as_integer() + (given.as_integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  for (auto i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    visit(static_cast<std::size_t>(i));
  }
}

}  // namespace

Value calculate(std::string_view operation, const Value& left, const Value& right) {
  const auto both = [&](Type type) { return left.is(type) && right.is(type); };
  const auto repeats = [](const Value& v) { return v.is(Type::string) || v.is(Type::sequence); };
  if (operation == "~" || (operation == "+" && both(Type::string))) {
    Text joined = to_text(left);
    joined.append(to_text(right));
    return Value::string(std::move(joined));
  }
  if (left.is_number() && right.is_number()) return calculate_numbers(operation, left, right);
  if (operation == "+" && both(Type::sequence) && left.kind() == right.kind()) {
    Items joined = left.items();
    joined.insert(joined.end(), right.items().begin(), right.items().end());
    return Value::sequence(std::move(joined), left.kind());
  }
  if (operation == "*" && repeats(left)) return repeat(left, right.as_integer());
  if (operation == "*" && repeats(right)) return repeat(right, left.as_integer());
  if (operation == "%" && left.is(Type::string)) {
    const bool several = right.kind() == Sequence::tuple;
    return Value::string(format_percent(left.text(), several ? right.items() : Items{right}));
  }
  refuse("cannot apply '{}' to {} and {}", operation, left.description(), right.description());
}

bool compare(std::string_view operation, const Value& left, const Value& right) {
  if (operation == "==") return left == right;
  if (operation == "!=") return left != right;
  if (operation == "<") return left < right;
  if (operation == ">") return right < left;
  if (operation == "<=") return left < right || left == right;
  if (operation == ">=") return right < left || left == right;
  return holds(right, left) == (operation == "in");
}

Value attribute_of(const Value& owner, const Value& name) {
  std::optional<Value> found = find_attribute(owner, name);
  if (!found) found = find_item(owner, name);
  return found ? *found : missing(name);
}

Value item_of(const Value& owner, const Value& key) {
  std::optional<Value> found = find_item(owner, key);
  if (!found) found = find_attribute(owner, key);
  return found ? *found : missing(key);
}

Value slice_of(const Value& owner, const Value& start, const Value& stop, const Value& step) {
  if (owner.is(Type::string)) {
    const Text& whole = owner.text();
    const std::vector<std::uint32_t> offsets = character_offsets(owner.view());
    Text text;
    for_each_index(std::ssize(offsets) - 1, start, stop, step, [&](std::size_t i) {
      text.append(whole.view().substr(offsets[i], offsets[i + 1] - offsets[i]),
                  whole.origin(offsets[i]));
    });
    return Value::string(std::move(text));
  }
  Items items;
  for_each_index(std::ssize(owner.items()), start, stop, step,
                 [&](std::size_t i) { items.push_back(owner.items()[i]); });
  return Value::sequence(std::move(items), owner.kind());
}

}  // namespace floret::jinja
