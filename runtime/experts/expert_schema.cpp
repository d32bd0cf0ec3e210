#include "runtime/experts/expert_schema.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/experts/batch_size.hpp"

namespace floret {
namespace {

void check_headers(std::span<const TensorHeader> headers, std::string_view what) {
  if (headers.empty() || headers.size() > ExpertSchema::max_tensors) {
    refuse("an expert has from 1 to {} {}s, not {}", ExpertSchema::max_tensors, what,
           headers.size());
  }
  for (const auto& [dtype, shape, encoding] : headers) {
    if (shape.empty() || shape[0] != -1 ||
        std::any_of(shape.begin() + 1, shape.end(), [](auto size) { return size < 1; })) {
      refuse("an expert's {} must have rows, and fixed sizes after them, not {}", what,
             to_string(shape));
    }
  }
}

}  // namespace

void ExpertSchema::check() const {
  check_headers(inputs, "input");
  check_headers(outputs, "output");
  row_bytes(*this);
  for (const TensorHeader& output : outputs) {
    if (output.dtype != DType::f32)
      refuse("an expert's outputs must be f32, not {}", name_of(output.dtype));
  }
}

std::vector<TensorHeader> ExpertSchema::backward_inputs() const {
  std::vector<TensorHeader> all = inputs;
  all.insert(all.end(), outputs.begin(), outputs.end());
  return all;
}

std::vector<TensorHeader> ExpertSchema::backward_outputs() const {
  std::vector<TensorHeader> floats = inputs;
  std::erase_if(floats, [](const TensorHeader& input) { return input.dtype != DType::f32; });
  return floats;
}

std::int64_t check_tensors(std::span<const Tensor> tensors, std::span<const TensorHeader> schema) {
  if (tensors.size() != schema.size() || tensors.empty())
    refuse("expected {} tensors, not {}", schema.size(), tensors.size());
  const std::int64_t rows = tensors[0].shape().empty() ? 0 : tensors[0].size(0);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Shape expected = schema[i].shape;
    expected.at(0) = std::max<std::int64_t>(rows, 1);
    if (tensors[i].dtype() != schema[i].dtype || tensors[i].shape() != expected) {
      refuse("expected tensor {} to be {} {}, not {} {}", i, name_of(schema[i].dtype),
             to_string(expected), name_of(tensors[i].dtype()), to_string(tensors[i].shape()));
    }
  }
  return rows;
}

}  // namespace floret
