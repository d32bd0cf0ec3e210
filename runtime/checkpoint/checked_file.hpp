#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "runtime/base/tensor.hpp"

namespace floret {

/// A safetensors file that has a checksum of all the rest in its metadata.
struct CheckedFile {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;

  /// Refuses what is no safetensors file. A later format may have other types and another checksum,
  /// so a tensor of an unknown type is only left out, and then the file is not whole.
  static CheckedFile read(const std::filesystem::path& file);
  /// Throws LaterFormat for a "version" above `newest`, unless the checksum shows it to be damage.
  void refuse_if_later(const std::filesystem::path& file, std::uint64_t newest) const;
  bool is_whole() const;
  /// Readers see all of it or none.
  void write(const std::filesystem::path& file) const;
};

}  // namespace floret
