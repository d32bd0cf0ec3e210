#include "runtime/cache/ragged_input.hpp"

#include <algorithm>

namespace floret {

RaggedInput RaggedInput::take(int tokens) {
  RaggedInput front;
  int taken = 0;
  for (StepRow& row : rows) {
    const int count = std::min(row.count, tokens - taken);
    if (count == 0) break;
    front.rows.push_back({row.row, row.position, count});
    row.position += count;
    row.count -= count;
    taken += count;
  }
  std::erase_if(rows, [](const StepRow& row) { return row.count == 0; });
  front.hidden = hidden.slice(0, taken);
  hidden = hidden.slice(taken, hidden.size(0));
  return front;
}

}  // namespace floret
