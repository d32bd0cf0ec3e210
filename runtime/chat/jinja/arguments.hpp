#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "runtime/chat/jinja/value.hpp"

namespace floret::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback = {};  ///< Nothing if it is required.
};

/// Those of one call.
struct Arguments {
  std::string_view callee;
  Items positional = {};
  std::vector<std::pair<std::string, Value>> named = {};

  const Value* find(std::string_view name) const;
  /// A value for each parameter. Refuses an argument that fits none, and a missing one.
  Items match(std::span<const Parameter> parameters) const;
  void expect_none() const { match({}); }

  /// The same, for a structured binding.
  template <std::size_t size>
  std::array<Value, size> bind(const Parameter (&parameters)[size]) const {  // NOLINT(*-c-arrays)
    std::array<Value, size> values;
    std::ranges::move(match(parameters), values.begin());
    return values;
  }

  /// The one argument.
  Value only() const { return bind({{"value"}})[0]; }
};

}  // namespace floret::jinja
