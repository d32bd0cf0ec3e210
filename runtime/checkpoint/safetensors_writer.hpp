#pragma once

#include <map>
#include <string>

#include "runtime/base/tensor.hpp"

namespace floret {

/// As the format spells it, such as "BF16".
const char* safetensors_name(DType dtype);

/// The bytes of a safetensors file. The same arguments give the same bytes.
std::string encode_safetensors(const std::map<std::string, Tensor>& tensors,
                               const std::map<std::string, std::string>& metadata);

}  // namespace floret
