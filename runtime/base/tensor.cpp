#include "runtime/base/tensor.hpp"

#include <algorithm>
#include <functional>
#include <new>

#include <fmt/format.h>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

std::shared_ptr<std::byte> allocate(std::size_t count) {
  static constexpr std::align_val_t cache_line{64};
  return {static_cast<std::byte*>(::operator new(count, cache_line)),
          [](std::byte* bytes) { ::operator delete(bytes, cache_line); }};
}

}  // namespace

std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return 4;
    case DType::i64: return 8;
    case DType::boolean: return 1;
    case DType::f16:
    case DType::bf16: break;
  }
  return 2;
}

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "f32";
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::i64: return "i64";
    case DType::boolean: return "bool";
  }
  return "unknown";
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::size_t byte_count(DType dtype, const Shape& shape) {
  auto count = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) {
      refuse("no tensor can have the shape {}", to_string(shape));
    }
  }
  return static_cast<std::size_t>(count);
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  bytes_ = allocate(byte_count_);
}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> bytes)
    : dtype_(dtype),
      shape_(std::move(shape)),
      byte_count_(byte_count(dtype, shape_)),
      bytes_(std::move(bytes)) {}

Tensor Tensor::zeros(Shape shape) {
  Tensor tensor(DType::f32, std::move(shape));
  std::ranges::fill(tensor.floats(), 0.0F);
  return tensor;
}

Tensor Tensor::concatenate(std::span<const Tensor> parts) {
  if (parts.empty()) return {};
  if (parts.size() == 1) return parts.front();
  Shape shape = parts.front().shape_;
  shape.at(0) = 0;
  for (const Tensor& part : parts) {
    if (part.dtype_ != parts.front().dtype_ || part.shape_.size() != shape.size() ||
        !std::equal(shape.begin() + 1, shape.end(), part.shape_.begin() + 1)) {
      refuse("cannot join tensors {} and {}", to_string(parts.front().shape_),
             to_string(part.shape_));
    }
    shape[0] += part.size(0);
  }
  Tensor whole(parts.front().dtype_, shape);
  auto out = whole.bytes().begin();
  for (const Tensor& part : parts) out = std::ranges::copy(part.bytes(), out).out;
  return whole;
}

std::span<float> Tensor::floats() const {
  if (dtype_ != DType::f32) refuse("expected an f32 tensor, not {}", name_of(dtype_));
  return {reinterpret_cast<float*>(bytes_.get()), byte_count_ / sizeof(float)};
}

Tensor Tensor::slice(std::int64_t begin, std::int64_t end) const {
  if (shape_.empty() || begin < 0 || begin > end || end > shape_[0]) {
    refuse("{}:{} is no slice of a tensor {}", begin, end, to_string(shape_));
  }
  Shape shape = shape_;
  shape[0] = begin;
  const std::size_t offset = byte_count(dtype_, shape);
  shape[0] = end - begin;
  return {dtype_, std::move(shape), {bytes_, bytes_.get() + offset}};
}

Tensor Tensor::reshape(Shape shape) const {
  if (byte_count(dtype_, shape) != byte_count_) {
    refuse("cannot view a tensor {} as {}", to_string(shape_), to_string(shape));
  }
  return {dtype_, std::move(shape), bytes_};
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  std::ranges::copy(bytes(), copy.bytes().begin());
  return copy;
}

void Tensor::add(const Tensor& other) const {
  if (other.byte_count_ != byte_count_) {
    refuse("cannot add a tensor {} to {}", to_string(other.shape_), to_string(shape_));
  }
  std::ranges::transform(floats(), other.floats(), floats().begin(), std::plus{});
}

}  // namespace floret
