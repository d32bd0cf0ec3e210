#pragma once

#include "runtime/base/error.hpp"
#include "runtime/checkpoint/safetensors.hpp"

namespace floret {

/// A safetensors file that ends too soon. The remedy depends on where it came from.
class Truncated : public Error {
public:
  explicit Truncated(const std::string& message) : Error(Fault::mistake, message) {}
};

/// read_safetensors_header, for weights that can be had again.
inline StoredTensors read_downloaded_header(Repository& repository, const std::string& file,
                                            std::uint64_t size) try {
  return read_safetensors_header(repository, file, size);
} catch (const Truncated& error) {
  refuse("{}; download it again", error.what());
}

}  // namespace floret
