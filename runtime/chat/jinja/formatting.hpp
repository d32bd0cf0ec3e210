#pragma once

#include "runtime/chat/jinja/arguments.hpp"

// Python's two ways to fill a pattern, without widths or precisions.
namespace floret::jinja {

/// With %s, %r, %d and %%.
Text format_percent(const Text& pattern, const Items& values);
/// With {}, {0} and {name}.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace floret::jinja
