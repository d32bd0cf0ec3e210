#include <cmath>

#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/budget.hpp"
#include "runtime/chat/jinja/builtins.hpp"
#include "runtime/chat/jinja/formatting.hpp"
#include "runtime/chat/jinja/operators.hpp"
#include "runtime/chat/jinja/printing.hpp"
#include "runtime/chat/jinja/strings.hpp"

namespace floret::jinja {
namespace {

using Type = Value::Type;

struct Use {
  const Value& operand;
  const Arguments& arguments;
};

const Value none = Value::none();
const Value no = Value::boolean(false);

Value as_string(const Value& value) {
  return value.is(Type::string) ? value : Value::string(to_text(value));
}

// Of text.

/// Those that are a method of the operand as a string.
Value method_filter(const Use& use) { return call_method(as_string(use.operand), use.arguments); }

Value string_filter(const Use& use) {
  use.arguments.expect_none();
  return as_string(use.operand);
}

Value title_filter(const Use& use) {
  return Value::string(with_case(string_filter(use).text(), Case::jinja_title));
}

Value trim_filter(const Use& use) {
  const auto [characters] = use.arguments.bind({{"chars", none}});
  return Value::string(strip(to_text(use.operand), Ends::both, characters.optional_view()));
}

Value replace_filter(const Use& use) {
  const auto [old, fresh, limit] = use.arguments.bind({{"old"}, {"new"}, {"count", none}});
  return Value::string(replace_text(to_text(use.operand), to_text(old).view(), to_text(fresh),
                                    limit.is(Type::none) ? -1 : limit.as_integer()));
}

Value format_filter(const Use& use) {
  if (!use.arguments.named.empty()) refuse("'format' does not support named arguments");
  return Value::string(format_percent(to_text(use.operand), use.arguments.positional));
}

Text indentation(const Value& width) {
  return to_text(width.is(Type::string) ? width : calculate("*", Value::string(" "), width));
}

Value indent_filter(const Use& use) {
  const auto [width, first, blank] =
      use.arguments.bind({{"width", Value::integer(4)}, {"first", no}, {"blank", no}});
  const Text margin = indentation(width);
  Text text = use.operand.text();
  text.append("\n");
  Text result = first.is_true() ? margin : Text();
  for (const auto& [begin, end] : split_lines(text.view(), false)) {
    if (begin > 0) result.append("\n");
    if (begin > 0 && (begin < end || blank.is_true())) result.append(margin);
    result.append(text.slice(begin, end));
  }
  return Value::string(std::move(result));
}

Value tojson_filter(const Use& use) {
  const auto [ensure_ascii, indent, separators, sort_keys] = use.arguments.bind(
      {{"ensure_ascii", no}, {"indent", none}, {"separators", none}, {"sort_keys", no}});
  JsonStyle style;
  style.ensure_ascii = ensure_ascii.is_true();
  style.sort_keys = sort_keys.is_true();
  if (!indent.is(Type::none)) {
    style.indent = indentation(indent);
    style.after_item = Text(",");
  }
  if (!separators.is(Type::none)) {
    if (separators.items().size() != 2) refuse("'tojson' needs two separators");
    spend(separators.weight());
    style.after_item = separators.items()[0].text();
    style.after_key = separators.items()[1].text();
  }
  return Value::string(to_json(use.operand, style));
}

// Of numbers.

template <class Number>
std::optional<Number> read_number(const Value& value) {
  if (value.is(Type::undefined)) value.reject("a number");
  if (!value.is(Type::string)) return std::nullopt;
  std::string_view digits = stripped(value.view(), Ends::both);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  return as_number<Number>(digits);
}

std::optional<double> read_real(const Value& value) {
  return value.is_number() ? value.as_real() : read_number<double>(value);
}

Value float_filter(const Use& use) {
  const auto [fallback] = use.arguments.bind({{"default", Value::real(0)}});
  const auto number = read_real(use.operand);
  return number ? Value::real(*number) : fallback;
}

Value int_filter(const Use& use) {
  const auto [fallback] = use.arguments.bind({{"default", Value::integer(0)}});
  if (use.operand.is_integral()) return Value::integer(use.operand.as_integer());
  if (const auto whole = read_number<std::int64_t>(use.operand)) return Value::integer(*whole);
  const auto number = read_real(use.operand);
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) refuse("{} does not fit in 64 bits", *number);
  return Value::integer(static_cast<std::int64_t>(*number));
}

Value abs_filter(const Use& use) {
  use.arguments.expect_none();
  return calculate("*", use.operand, Value::integer(std::signbit(use.operand.as_real()) ? -1 : 1));
}

// Of any value.

Value default_filter(const Use& use) {
  const auto [fallback, if_false] =
      use.arguments.bind({{"default_value", Value::string("")}, {"boolean", no}});
  const bool lacks = if_false.is_true() ? !use.operand.is_true() : use.operand.is(Type::undefined);
  return lacks ? fallback : use.operand;
}

Value length_filter(const Use& use) {
  use.arguments.expect_none();
  const Value& operand = use.operand;
  if (operand.is(Type::undefined)) return Value::count(0);
  if (operand.is(Type::string)) return Value::count(count_characters(operand.view()));
  if (operand.is(Type::mapping)) return Value::count(operand.entries().size());
  if (operand.kind() == Sequence::generator) operand.reject("a list");
  return Value::count(operand.items().size());
}

// Of sequences.

Items items_of(const Use& use) {
  const Value elements = use.operand.elements();
  spend(elements.own_weight());
  return elements.items();
}

/// Follows a path such as "function.name". None is the item itself.
Value follow(Value item, const Value& path) {
  if (path.is(Type::none)) return item;
  if (!path.is(Type::string)) return item_of(item, path);
  for (const std::string_view part : split(path.view(), ".")) {
    const Value key = Value::string(part);
    const auto index = read_number<std::int64_t>(key);
    item = item_of(item, index ? Value::integer(*index) : key);
  }
  return item;
}

Value list_filter(const Use& use) {
  use.arguments.expect_none();
  return Value::sequence(items_of(use));
}

template <Ends end>
Value end_filter(const Use& use) {
  use.arguments.expect_none();
  return item_of(use.operand.elements(), Value::integer(end == Ends::left ? 0 : -1));
}

Value reverse_filter(const Use& use) {
  use.arguments.expect_none();
  if (use.operand.is(Type::string)) return slice_of(use.operand, none, none, Value::integer(-1));
  const Items items = items_of(use);
  return Value::sequence({items.rbegin(), items.rend()}, Sequence::generator);
}

Value items_filter(const Use& use) {
  use.arguments.expect_none();
  if (use.operand.is(Type::undefined)) return Value::sequence({}, Sequence::generator);
  if (!use.operand.is(Type::mapping)) use.operand.reject("a mapping");
  return Value::sequence(call_method(use.operand, {"items"}).items(), Sequence::generator);
}

Value join_filter(const Use& use) {
  const auto [separator, path] =
      use.arguments.bind({{"d", Value::string("")}, {"attribute", none}});
  const Text between = to_text(separator);
  Text joined;
  bool first = true;
  for (const Value& item : items_of(use)) {
    if (!std::exchange(first, false)) joined.append(between);
    joined.append(to_text(follow(item, path)));
  }
  return Value::string(std::move(joined));
}

Value sum_filter(const Use& use) {
  auto [path, sum] = use.arguments.bind({{"attribute", none}, {"start", Value::integer(0)}});
  for (const Value& item : items_of(use)) {
    sum = calculate("+", sum, follow(item, path));
  }
  return sum;
}

/// The call of the filter or test whose name is the argument at `index`.
Arguments inner_call(const Arguments& outer, std::ptrdiff_t index) {
  if (index >= std::ssize(outer.positional)) refuse("'{}' needs a name", outer.callee);
  const auto name = outer.positional.begin() + index;
  return {name->view(), {name + 1, outer.positional.end()}, outer.named};
}

Value map_filter(const Use& use) {
  Items items = use.operand.is_true() ? items_of(use) : Items();
  if (use.arguments.positional.empty()) {
    const auto [path, fallback] = use.arguments.bind({{"attribute"}, {"default", none}});
    for (Value& item : items) {
      item = follow(item, path);
      if (item.is(Type::undefined) && !fallback.is(Type::none)) item = fallback;
    }
  } else {
    const Arguments filter = inner_call(use.arguments, 0);
    if (filter.callee == "map") refuse("'map' within 'map' is not supported");
    for (Value& item : items) item = apply_filter(item, filter);
  }
  return Value::sequence(std::move(items), Sequence::generator);
}

/// select, reject, selectattr and rejectattr.
Value select_filter(const Use& use) {
  const Items& given = use.arguments.positional;
  const bool wanted = use.arguments.callee.starts_with("select");
  const std::ptrdiff_t paths = use.arguments.callee.ends_with("attr") ? 1 : 0;
  if (std::ssize(given) < paths) refuse("'{}' needs an attribute", use.arguments.callee);
  const auto test =
      std::ssize(given) > paths ? std::optional(inner_call(use.arguments, paths)) : std::nullopt;
  Items items = use.operand.is_true() ? items_of(use) : Items();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = follow(item, paths > 0 ? given[0] : none);
    return (test ? apply_test(tested, *test) : tested.is_true()) != wanted;
  });
  return Value::sequence(std::move(items), Sequence::generator);
}

/// Pairs of what to compare and an item.
Entries keyed(const Items& items, const Value& path, const Value& keeps_case) {
  Entries entries;
  for (const Value& item : items) {
    Value key = follow(item, path);
    if (key.is(Type::string) && !keeps_case.is_true()) {
      key = Value::string(with_case(key.text(), Case::lower));
    }
    entries.emplace_back(std::move(key), item);
  }
  return entries;
}

Value sorted(Entries entries, bool descending) {
  std::ranges::stable_sort(entries, [&](const auto& one, const auto& other) {
    return descending ? other.first < one.first : one.first < other.first;
  });
  Items items;
  for (auto& entry : entries) items.push_back(std::move(entry.second));
  return Value::sequence(std::move(items));
}

Value sort_filter(const Use& use) {
  const auto [descending, keeps_case, path] =
      use.arguments.bind({{"reverse", no}, {"case_sensitive", no}, {"attribute", none}});
  return sorted(keyed(items_of(use), path, keeps_case), descending.is_true());
}

Value dictsort_filter(const Use& use) {
  const auto [keeps_case, by, descending] =
      use.arguments.bind({{"case_sensitive", no}, {"by", Value::string("key")}, {"reverse", no}});
  if (!use.operand.is(Type::mapping)) use.operand.reject("a mapping");
  const Value path = Value::integer(by.view() == "value" ? 1 : 0);
  return sorted(keyed(call_method(use.operand, {"items"}).items(), path, keeps_case),
                descending.is_true());
}

Entries keyed(const Use& use) {
  const auto [keeps_case, path] = use.arguments.bind({{"case_sensitive", no}, {"attribute", none}});
  return keyed(items_of(use), path, keeps_case);
}

/// min and max.
Value extreme_filter(const Use& use) {
  return item_of(sorted(keyed(use), use.arguments.callee == "max"), Value::integer(0));
}

Value unique_filter(const Use& use) {
  Items seen;
  Items items;
  for (const auto& [key, item] : keyed(use)) {
    if (contains(seen, key)) continue;
    seen.push_back(key);
    items.push_back(item);
  }
  return Value::sequence(std::move(items), Sequence::generator);
}

const std::map<std::string_view, Value (*)(const Use&)> filters = {
    {"abs", abs_filter},
    {"capitalize", method_filter},
    {"count", length_filter},
    {"d", default_filter},
    {"default", default_filter},
    {"dictsort", dictsort_filter},
    {"first", end_filter<Ends::left>},
    {"float", float_filter},
    {"format", format_filter},
    {"indent", indent_filter},
    {"int", int_filter},
    {"items", items_filter},
    {"join", join_filter},
    {"last", end_filter<Ends::right>},
    {"length", length_filter},
    {"list", list_filter},
    {"lower", method_filter},
    {"map", map_filter},
    {"max", extreme_filter},
    {"min", extreme_filter},
    {"reject", select_filter},
    {"rejectattr", select_filter},
    {"replace", replace_filter},
    {"reverse", reverse_filter},
    {"safe", string_filter},
    {"select", select_filter},
    {"selectattr", select_filter},
    {"sort", sort_filter},
    {"string", string_filter},
    {"sum", sum_filter},
    {"title", title_filter},
    {"tojson", tojson_filter},
    {"trim", trim_filter},
    {"unique", unique_filter},
    {"upper", method_filter},
};

}  // namespace

bool has_filter(std::string_view name) { return filters.contains(name); }

Value apply_filter(const Value& operand, const Arguments& arguments) {
  const auto filter = filters.find(arguments.callee);
  if (filter == filters.end()) {
    refuse("the filter '{}' is not supported", printable(arguments.callee, 40));
  }
  spend();
  return filter->second({operand, arguments});
}

}  // namespace floret::jinja
