#pragma once

#include <set>
#include <span>
#include <string>

#include "runtime/base/files.hpp"
#include "runtime/checkpoint/safetensors.hpp"

namespace floret {

/// The tensors of adapter_model.safetensors. The file stays open, so replacing it changes nothing.
class AdapterTensors {
public:
  /// Refuses a folder that has only a pickle.
  explicit AdapterTensors(Repository& folder);

  /// How to name the file in a message.
  const std::string& source() const { return source_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }

  /// Refuses a tensor that is missing, or has another shape or no floating-point type.
  void claim(const std::string& name, const Shape& shape);
  void refuse_unclaimed() const;

  /// As it is stored.
  Tensor read(const std::string& name) const;
  /// Refuses a value that is not finite.
  Tensor read_floats(const std::string& name) const;
  /// The same, into `values` and from element `first` on.
  void read(const std::string& name, std::int64_t first, std::span<float> values) const;

private:
  Tensor read_elements(const std::string& name, std::int64_t first, Shape shape) const;

  std::string source_;
  StoredTensors tensors_;
  DiskHold held_;
  Descriptor file_;
  std::set<std::string> claimed_;
};

}  // namespace floret
