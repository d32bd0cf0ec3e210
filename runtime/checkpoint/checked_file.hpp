#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runtime/base/tensor.hpp"

namespace floret {

/// A safetensors file that has a checksum of all the rest in its metadata.
struct CheckedFile {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;

  /// Refuses what is no safetensors file. The checksum is left for `is_whole`, since a later
  /// format may have another.
  static CheckedFile read(const std::filesystem::path& file);
  bool is_whole() const;
  /// Readers see all of it or none.
  void write(const std::filesystem::path& file) const;
};

}  // namespace floret
