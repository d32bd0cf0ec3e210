#pragma once

#include <string>
#include <string_view>

#include "runtime/base/tensor.hpp"

// How a float32 tensor's values travel. docs/protocol.md has each layout and its error.
// Every row, which is one token, is encoded by itself: what it decodes to depends on neither its
// neighbours nor the machine. A finite row stays finite, and any other row does not become so.
namespace floret {

enum class Encoding { none, float16, bfloat16, meanstd16, uniform8, quantile8, blockwise8 };

std::string_view name_of(Encoding encoding);
Encoding parse_encoding(std::string_view name);

struct TensorHeader {
  DType dtype = DType::f32;
  Shape shape;
  Encoding encoding = Encoding::none;

  bool operator==(const TensorHeader&) const = default;
};

/// Only float32 in rows takes it. A flat tensor, such as an adapter's values, could share no scale.
TensorHeader with_encoding(TensorHeader header, Encoding encoding);

/// Refuses an impossible shape, and an encoding of anything but float32.
std::size_t encoded_size(const TensorHeader& header);
std::string encode_tensor(const Tensor& tensor, Encoding encoding);
/// Refuses bytes that are more or fewer than the header calls for.
Tensor decode_tensor(const TensorHeader& header, std::string bytes);

}  // namespace floret
