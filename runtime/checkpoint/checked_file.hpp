#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "runtime/base/error.hpp"
#include "runtime/base/tensor.hpp"

namespace floret {

/// A safetensors file that has a checksum of all the rest in its metadata.
struct CheckedFile {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;

  /// Its message is the cause alone.
  struct Damaged : Error {
    explicit Damaged(const std::string& cause) : Error(Fault::mistake, cause) {}
  };

  /// A whole file whose "version" is `newest` at most. Else Damaged, LaterFormat or Unreadable.
  static CheckedFile read(const std::filesystem::path& file, std::uint64_t newest);
  bool is_whole() const;
  /// Readers see all of it or none.
  void write(const std::filesystem::path& file) const;
};

}  // namespace floret
