#include "runtime/experts/batch_size.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/units.hpp"

namespace floret {

std::size_t row_bytes(const ExpertSchema& schema) {
  std::size_t bytes = 0;
  for (TensorHeader tensor : schema.backward_inputs()) {
    tensor.shape.at(0) = 1;
    bytes += byte_count(tensor.dtype, tensor.shape);
    if (bytes > max_expert_batch_bytes) {
      refuse("an expert's inputs and outputs may take {} a row",
             format_size(max_expert_batch_bytes));
    }
  }
  return bytes;
}

int most_rows(const ExpertSchema& schema, int max_batch_size) {
  return std::min(max_batch_size, static_cast<int>(max_expert_batch_bytes / row_bytes(schema)));
}

}  // namespace floret
