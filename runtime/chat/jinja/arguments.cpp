#include "runtime/chat/jinja/arguments.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/chat/jinja/budget.hpp"

namespace floret::jinja {

const Value* Arguments::find(std::string_view name) const {
  for (const auto& [given, value] : named) {
    spend(name.size());
    if (given == name) return &value;
  }
  return nullptr;
}

Items Arguments::match(std::span<const Parameter> parameters) const {
  if (positional.size() > parameters.size()) {
    refuse("'{}' is given {} arguments, and supports {}", callee, positional.size(),
           parameters.size());
  }
  const auto open = parameters.subspan(positional.size());
  for (const auto& entry : named) {
    if (std::ranges::find(open, entry.first, &Parameter::name) == open.end()) {
      refuse("'{}' does not support the argument '{}'", callee, printable(entry.first, 40));
    }
  }
  Items values = positional;
  for (const auto& [name, fallback] : open) {
    if (const Value* given = find(name)) {
      values.push_back(*given);
    } else if (fallback) {
      values.push_back(*fallback);
    } else {
      refuse("'{}' needs the argument '{}'", callee, name);
    }
  }
  return values;
}

}  // namespace floret::jinja
