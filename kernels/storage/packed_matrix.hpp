#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "kernels/storage/panels.hpp"
#include "runtime/model/weight_type.hpp"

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

  static std::size_t bytes_for(WeightType type, int inputs, int outputs);

  PackedMatrix() = default;
  /// `memory` is zeroed, and bytes_for() long.
  PackedMatrix(WeightType type, int inputs, int outputs, std::shared_ptr<std::byte> memory);

  WeightType type() const { return type_; }
  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }
  int panels() const { return divide_up(outputs_, panel_width); }
  std::size_t panel_bytes() const { return bytes_for(type_, inputs_, panel_width); }
  std::span<std::byte> bytes() const { return {memory_.get(), panels() * panel_bytes()}; }
  /// Where a panel's weights for `input` begin. In a quantized one, `input` is a group's first.
  const std::byte* panel(int index, int input = 0) const;

  /// Fills `count` columns from `first` on, once. False if a value is too large for the type.
  [[nodiscard]] bool pack(int first, int count, const Source& source);
  /// Writes `count` columns from `first` on as [inputs][count].
  void unpack(int first, int count, Rows out) const;

private:
  WeightType type_ = WeightType::f32;
  int inputs_ = 0;
  int outputs_ = 0;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace floret
