#pragma once

#include <string>
#include <vector>

#include "runtime/chat/jinja/value.hpp"

namespace floret::jinja {

/// A statement or an expression. The comments list its parts.
struct Node {  // NOLINT(misc-no-recursion)
  enum class Kind {
    block,       ///< Statements.
    output,      ///< An expression.
    branch,      ///< Pairs of a condition and a block.
    loop,        ///< Target, sequence, condition, block, block for no items.
    assign,      ///< Target, expression.
    macro,       ///< A `keyword` for each parameter with its default, and then the block.
    generation,  ///< A block.
    break_loop,
    continue_loop,

    literal,
    variable,
    list,         ///< Items.
    tuple,        ///< Items.
    mapping,      ///< Keys and values in turn.
    capture,      ///< A block, whose output is the value.
    attribute,    ///< The owner of `value`.
    item,         ///< Owner, key.
    slice,        ///< Owner, start, stop, step.
    call,         ///< Function, arguments.
    filter,       ///< Operand, arguments.
    test,         ///< Operand, arguments.
    keyword,      ///< The argument called `name`, or without one a mapping of arguments.
    negation,     ///< Operand.
    sign,         ///< Operand.
    arithmetic,   ///< Left, right.
    comparison,   ///< Left, and a `keyword` for each operator with what is to its right.
    conjunction,  ///< Left, right.
    disjunction,  ///< Left, right.
    choice,       ///< Condition, value if true, value if false.
  };

  Kind kind = Kind::block;
  int line = 0;
  std::string name = {};  ///< Or an operator.
  Value value = {};
  std::vector<Node> parts = {};
  int depth = 0;
};

}  // namespace floret::jinja
