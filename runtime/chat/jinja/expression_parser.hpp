#pragma once

#include "runtime/chat/jinja/cursor.hpp"

namespace floret::jinja {

/// Where `a if b else c` is not allowed, the `if` is left for the statement.
enum class Choices { allowed, excluded };

Node parse_expression(Cursor& in, Choices choices = Choices::allowed);
/// An expression, or a tuple of those that commas separate.
Node parse_expressions(Cursor& in, Choices choices = Choices::allowed);
/// One filter with its arguments, after the bar.
Node parse_filter(Cursor& in, Node operand);

}  // namespace floret::jinja
