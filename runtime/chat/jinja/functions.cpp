#include "runtime/chat/jinja/functions.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/limits.hpp"
#include "runtime/chat/jinja/printing.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret::jinja {
namespace {

Value range(const Arguments& arguments) {
  auto [start, stop, step] =
      arguments.bind({{"start"}, {"stop", Value()}, {"step", Value::count(1)}});
  if (arguments.positional.size() == 1) stop = std::exchange(start, Value::integer(0));
  const std::int64_t end = stop.as_integer();
  const std::int64_t stride = step.as_integer();
  if (stride == 0) refuse("a range's step is zero");
  Items items;
  for (std::int64_t i = start.as_integer(); stride > 0 ? i < end : i > end;) {
    if (items.size() == max_range) refuse("a range has more than {} numbers", max_range);
    items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, stride, &i)) break;
  }
  return Value::sequence(std::move(items));
}

/// What Python's dict() makes of a mapping and of named arguments.
Entries entries_of(const Arguments& arguments) {
  const auto [first] =
      Arguments{arguments.callee, arguments.positional}.bind({{"mapping", Value::mapping({})}});
  Entries entries = first.entries();
  for (const auto& [name, value] : arguments.named) put(entries, Value::string(name), value);
  return entries;
}

Value format_time(std::time_t time, const Text& format) {
  std::tm local{};
  localtime_r(&time, &local);
  std::array<char, 1024> buffer{};
  const std::size_t size =
      std::strftime(buffer.data(), buffer.size(), std::string(format.view()).c_str(), &local);
  const Origin origin = format.quoted().empty() ? Origin::source : Origin::conversation;
  return Value::string(Text(utf8::repaired({buffer.data(), size}), origin));
}

}  // namespace

bool Functions::has(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "strftime_now" ||
         name == "raise_exception";
}

Value Functions::call(const Arguments& arguments) {
  const std::string_view name = arguments.callee;
  if (name == "range") return range(arguments);
  if (name == "dict") return Value::mapping(entries_of(arguments));
  if (name == "strftime_now") return format_time(now_, arguments.bind({{"format"}})[0].text());
  if (name == "raise_exception") {
    refuse("{}", printable(to_text(arguments.bind({{"message"}})[0]).view(), 500));
  }
  if (namespaces_.size() == max_range) refuse("it makes more than {} namespaces", max_range);
  Variables& variables = namespaces_.emplace_back();
  for (const auto& [key, value] : entries_of(arguments)) variables.emplace(key.view(), value);
  return Value::name_space(variables);
}

}  // namespace floret::jinja
