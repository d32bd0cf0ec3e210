#include "runtime/wire/encoding.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/wire/row_formats.hpp"

namespace floret {
namespace {

constexpr auto names = std::to_array<std::string_view>(
    {"none", "float16", "bfloat16", "meanstd16", "uniform8", "quantile8", "blockwise8"});

/// A float32 tensor, seen as runs of its last dimension. One without elements has no rows.
struct Rows {
  explicit Rows(const Shape& shape) : width(shape.empty() ? 1 : shape.back()) {
    const std::size_t elements = byte_count(DType::f32, shape) / sizeof(float);
    count = elements == 0 ? 0 : elements / width;
  }

  std::span<float> at(std::size_t row, const Tensor& tensor) const {
    return tensor.floats().subspan(row * width, width);
  }

  std::size_t width;
  std::size_t count;
};

}  // namespace

std::string_view name_of(Encoding encoding) { return names.at(static_cast<std::size_t>(encoding)); }

Encoding parse_encoding(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) {
    refuse("'{}' is not one of {}", printable(name, 80), fmt::join(names, ", "));
  }
  return static_cast<Encoding>(found - names.begin());
}

TensorHeader with_encoding(TensorHeader header, Encoding encoding) {
  const bool has_rows = header.dtype == DType::f32 && header.shape.size() > 1;
  header.encoding = has_rows ? encoding : Encoding::none;
  return header;
}

std::size_t encoded_size(const TensorHeader& header) {
  if (header.encoding == Encoding::none) return byte_count(header.dtype, header.shape);
  if (header.dtype != DType::f32) {
    refuse("{} encodes f32 tensors, not {}", name_of(header.encoding), name_of(header.dtype));
  }
  const Rows rows(header.shape);
  std::size_t size = 0;
  if (__builtin_mul_overflow(rows.count, row_format(header.encoding).size(rows.width), &size)) {
    refuse("a tensor {} is too large to encode", to_string(header.shape));
  }
  return size;
}

std::string encode_tensor(const Tensor& tensor, Encoding encoding) {
  if (encoding == Encoding::none) {
    return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
  }
  std::string bytes(encoded_size({tensor.dtype(), tensor.shape(), encoding}), 0);
  const RowFormat format = row_format(encoding);
  const Rows rows(tensor.shape());
  auto* out = reinterpret_cast<std::byte*>(bytes.data());
  for (std::size_t row = 0; row < rows.count; ++row, out += format.size(rows.width)) {
    format.write(rows.at(row, tensor), out);
  }
  return bytes;
}

Tensor decode_tensor(const TensorHeader& header, std::string bytes) {
  if (bytes.size() != encoded_size(header)) {
    refuse("a tensor {} with encoding {} cannot have {} bytes", to_string(header.shape),
           name_of(header.encoding), bytes.size());
  }
  if (header.encoding == Encoding::none) {
    // A short string holds its bytes within itself, so their address is taken after the move.
    const auto owner = std::make_shared<std::string>(std::move(bytes));
    return {header.dtype, header.shape, {owner, reinterpret_cast<std::byte*>(owner->data())}};
  }
  Tensor tensor(DType::f32, header.shape);
  const RowFormat format = row_format(header.encoding);
  const Rows rows(header.shape);
  const auto* in = reinterpret_cast<const std::byte*>(bytes.data());
  for (std::size_t row = 0; row < rows.count; ++row, in += format.size(rows.width)) {
    format.read(in, rows.at(row, tensor));
  }
  return tensor;
}

}  // namespace floret
