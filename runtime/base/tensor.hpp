#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace floret {

/// Only experts take the last two.
enum class DType { f32, f16, bf16, i64, boolean };

std::size_t size_of(DType dtype);
std::string_view name_of(DType dtype);

using Shape = std::vector<std::int64_t>;

/// As "[2, 3]".
std::string to_string(const Shape& shape);

/// The bytes of such a tensor. Refuses a negative size and a product that overflows.
std::size_t byte_count(DType dtype, const Shape& shape);

/// Contiguous, ref-counted elements in main memory. A copy shares them, and so does LibTorch.
class Tensor {
public:
  Tensor() = default;
  /// Allocates, aligned to a cache line. The elements are not initialised.
  Tensor(DType dtype, Shape shape);
  /// Views memory that `bytes` keeps alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> bytes);

  /// Float32.
  static Tensor zeros(Shape shape);
  /// Joins tensors along the first dimension. A single one is shared, not copied.
  static Tensor concatenate(std::span<const Tensor> parts);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::int64_t size(std::size_t dimension) const { return shape_.at(dimension); }
  std::span<std::byte> bytes() const { return {bytes_.get(), byte_count_}; }
  /// The elements of a float32 tensor.
  std::span<float> floats() const;

  /// A view of [begin, end) of the first dimension.
  Tensor slice(std::int64_t begin, std::int64_t end) const;
  /// A view of the same elements.
  Tensor reshape(Shape shape) const;
  Tensor clone() const;
  /// Adds as many float32 elements to these, in place.
  void add(const Tensor& other) const;

private:
  DType dtype_ = DType::f32;
  Shape shape_{0};
  std::size_t byte_count_ = 0;
  std::shared_ptr<std::byte> bytes_;
};

using Tensors = std::vector<Tensor>;

}  // namespace floret
