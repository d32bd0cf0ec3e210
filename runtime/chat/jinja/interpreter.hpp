#pragma once

#include <ctime>

#include "runtime/chat/jinja/syntax.hpp"

namespace floret::jinja {

/// What one pass of a loop wrote.
struct Pass {
  Value item;
  TextSpan span;
};

struct Rendering {
  Text text;
  /// What the generation blocks wrote.
  std::vector<TextSpan> generated;
  /// Those over mappings that wrote straight to the text, in the order in which they ended.
  std::vector<Pass> passes;
};

/// `now` is for strftime_now. An error starts with "line N: ".
Rendering interpret(const Node& block, Variables variables, std::time_t now);

}  // namespace floret::jinja
