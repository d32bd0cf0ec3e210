#pragma once

#include <cstddef>
#include <memory>

#include "kernels/storage/panels.hpp"
#include "runtime/base/tensor.hpp"

namespace floret {

/// An [inputs, outputs] matrix in panels of output columns. A copy shares the elements.
class PackedMatrix {
public:
  /// Columns as a checkpoint has them. Strides count elements, which may be unaligned.
  struct Source {
    const std::byte* elements;
    DType dtype;
    std::size_t column_stride;
    std::size_t input_stride;
  };

  static std::size_t bytes_for(DType dtype, int inputs, int outputs);

  PackedMatrix() = default;
  /// `memory` is zeroed, and bytes_for() long.
  PackedMatrix(DType dtype, int inputs, int outputs, std::shared_ptr<std::byte> memory);

  DType dtype() const { return dtype_; }
  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }
  int panels() const { return divide_up(outputs_, panel_width); }
  std::size_t panel_bytes() const { return bytes_for(dtype_, inputs_, panel_width); }
  /// Where a panel's weights for `input` begin.
  const std::byte* panel(int index, int input = 0) const;

  /// Fills `count` columns from `first` on. False if a finite value is too large for the type.
  [[nodiscard]] bool pack(int first, int count, const Source& source);
  /// Writes `count` columns from `first` on as [inputs][count].
  void unpack(int first, int count, Rows out) const;

private:
  DType dtype_ = DType::f32;
  int inputs_ = 0;
  int outputs_ = 0;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace floret
