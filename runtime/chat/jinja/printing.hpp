#pragma once

#include "runtime/chat/jinja/value.hpp"

namespace floret::jinja {

/// Python's str(). An undefined value gives no text.
Text to_text(const Value& value);
/// Python's repr().
Text to_repr(const Value& value);

/// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<Text> indent;
  Text after_item{", "};
  Text after_key{": "};
  bool sort_keys = false;
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace floret::jinja
