#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/base/tensor.hpp"
#include "runtime/checkpoint/repository.hpp"

namespace floret {

/// A tensor as a safetensors header describes it.
struct StoredTensor {
  std::string type;  ///< As the format spells it, such as "BF16".
  Shape shape;
  FileRange place;

  /// Nothing for a type that Floret does not compute with.
  std::optional<DType> dtype() const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// Reads the header of a file of `size` bytes, and checks that its tensors fill the rest exactly.
StoredTensors read_safetensors_header(Repository& repository, const std::string& file,
                                      std::uint64_t size,
                                      std::map<std::string, std::string>* metadata = nullptr);

}  // namespace floret
