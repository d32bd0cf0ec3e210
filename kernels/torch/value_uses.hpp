#pragma once

#include <set>

#include "kernels/ops/form.hpp"

namespace floret {

/// What a program does with one of its results.
struct ValueUse {
  /// Otherwise it is only added into the program's output, so no gradient depends on what it holds.
  bool shapes_gradients = false;
  /// The columns at which the views of it begin and end.
  std::set<int> cuts;
};

/// By a Value's id. It runs the program without computing anything.
std::vector<ValueUse> find_value_uses(const Program& program, int input_width);

}  // namespace floret
