#include "kernels/torch/weights.hpp"

#include <algorithm>

#include <ATen/TensorOperators.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include "kernels/storage/groups.hpp"
#include "kernels/torch/transfer.hpp"

namespace floret {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// How many weights are widened to float32 at a time: few enough to stay in the second-level cache.
constexpr int cpu_tile_weights = 1 << 18;
/// Enough to make up for launching the kernels.
constexpr int gpu_tile_weights = 1 << 24;
/// A narrower tile would make a slow product.
constexpr int least_tile_columns = 256;

/// The columns of some quantized panels, as float32 [columns, inputs and their padding].
at::Tensor dequantize(WeightType type, const at::Tensor& groups) {
  constexpr std::int64_t scale_bytes = sizeof(Int8Group::scales);
  static_assert(scale_bytes == sizeof(Int4Group::scales));
  const at::Tensor scales =
      groups.narrow(2, 0, scale_bytes).view(at::kShort).to(at::kInt).bitwise_and(0xFFFF);
  const at::Tensor steps =
      (scales * (1 << scale::dropped_bits) + static_cast<int>(scale::least_step)).view(at::kFloat);
  // [panels, groups, lines, nibbles, columns, 4]
  at::Tensor codes = groups.slice(2, scale_bytes).unflatten(2, {-1, 1, panel_width, 4});
  at::Tensor offsets;
  if (type == WeightType::int8) {
    offsets = steps * -Int8Group::zero(0);
  } else {
    codes = at::cat({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, 3);
    offsets = steps * scales.bitwise_and(int{Int4Group::zero_mask}) * -Int4Group::zero_unit;
  }
  codes = codes.permute({0, 4, 1, 2, 3, 5});
  const auto by_column = [&](const at::Tensor& each) {
    return each.transpose(1, 2).unflatten(2, {-1, 1, 1, 1});
  };
  at::Tensor columns = at::empty(codes.sizes(), steps.options());
  return at::addcmul_out(columns, by_column(offsets), codes, by_column(steps))
      .view({groups.size(0) * panel_width, -1});
}

/// A layer's matrix, packed in main memory or resident.
struct Matrix : torch::CustomClassHolder {
  explicit Matrix(const Linear& linear) : packed(linear.weight), resident(linear.resident) {}

  bool needs_widening() const {
    return !resident || (packed.type() != WeightType::f32 && !resident->has_narrow_product);
  }

  /// Calls `action(first, tile)` with the columns from `first` on, as float32 [inputs, count].
  template <class Action>
  void for_each_tile(Action action) const {
    const bool is_cpu = !resident || resident->weight.is_cpu();
    const int fitting = (is_cpu ? cpu_tile_weights : gpu_tile_weights) / packed.inputs();
    const int step = round_up(std::max(fitting, least_tile_columns), panel_width);
    at::Tensor buffer;
    if (!resident) buffer = at::empty({packed.inputs(), std::min(step, packed.outputs())});
    for (int first = 0; first < packed.outputs(); first += step) {
      const int count = std::min(step, packed.outputs() - first);
      if (!resident) packed.unpack(first, count, {buffer.data_ptr<float>(), buffer.stride(0)});
      action(first, resident ? widen(first, count).t() : buffer.narrow(1, 0, count));
    }
  }

  at::Tensor widen(int first, int count) const {
    if (!is_quantized(packed.type()))
      return resident->weight.narrow(0, first, count).to(at::kFloat);
    const at::Tensor groups =
        resident->weight.narrow(0, first / panel_width, divide_up(count, panel_width));
    return dequantize(packed.type(), groups).narrow(0, 0, count).narrow(1, 0, packed.inputs());
  }

  PackedMatrix packed;
  std::shared_ptr<const Resident> resident;
};

/// A 16-bit product takes its rows in the weights' type. So each goes in twice, rounded and as what
/// the rounding lost, which keeps 16 bits of it or more, and still reads the weights once.
at::Tensor narrow_product_of(const at::Tensor& x, const at::Tensor& weights) {
  const at::Tensor rounded = x.to(weights.scalar_type());
  const at::Tensor both = at::cat({rounded, (x - rounded).to(weights.scalar_type())});
  return at::mm(both, weights, at::kFloat).unflatten(0, {2, -1}).sum(0);
}

at::Tensor product_of(const at::Tensor& x, const at::Tensor& weights) {
  if (weights.scalar_type() == at::kFloat) return x.mm(weights);
  if (weights.scalar_type() == at::kBFloat16) return narrow_product_of(x, weights);
  // Float16 has no room for outliers, or for small gradients.
  const at::Tensor peaks = x.abs().amax(1, true).clamp_min(std::numeric_limits<float>::min());
  return narrow_product_of(x / peaks, weights) * peaks;
}

/// x W. Autograd's own product would keep every float32 tile until the backward pass.
struct PackedProduct : torch::autograd::Function<PackedProduct> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const Linear* linear,
                            bool is_needed) {
    const auto matrix = c10::make_intrusive<Matrix>(*linear);
    context->saved_data["matrix"] = at::IValue::make_capsule(matrix);
    const Shape shape{x.size(0), matrix->packed.outputs()};
    if (!is_needed) return at::zeros(shape, x.options());
    if (!matrix->needs_widening()) return product_of(x, matrix->resident->weight.t());
    at::Tensor y = at::empty(shape, x.options());
    matrix->for_each_tile([&](int first, const at::Tensor& tile) {
      at::Tensor columns = y.narrow(1, first, tile.size(1));
      at::mm_out(columns, x, tile);
    });
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto saved = context->saved_data["matrix"].toCapsule();
    const auto& matrix = dynamic_cast<const Matrix&>(*saved);
    const at::Tensor& dy = gradients.front();
    if (!matrix.needs_widening()) return {product_of(dy, matrix.resident->weight), {}, {}};
    const at::Tensor dx = at::zeros({dy.size(0), matrix.packed.inputs()}, dy.options());
    matrix.for_each_tile([&](int first, const at::Tensor& tile) {
      dx.addmm_(dy.narrow(1, first, tile.size(1)), tile.t());
    });
    return {dx, {}, {}};
  }
};

}  // namespace

at::Tensor apply_linear(const Linear& linear, const at::Tensor& x, bool is_needed) {
  at::Tensor y = PackedProduct::apply(x, &linear, is_needed);
  if (linear.bias.empty()) return y;
  const at::Tensor bias = linear.resident ? linear.resident->bias : view(linear.bias);
  return y.add_(bias.narrow(0, 0, y.size(1)));
}

at::Tensor apply_norm(const Norm& norm, const at::Tensor& x) {
  const at::Tensor weight = norm.resident ? norm.resident->weight : view(norm.weight);
  const at::Tensor pieces = x.unflatten(1, {-1, weight.size(0)});
  if (norm.kind == Norm::Kind::rms) {
    return at::rms_norm(pieces, weight.sizes(), weight, norm.epsilon).flatten(1);
  }
  const at::Tensor bias = norm.resident ? norm.resident->bias : view(norm.bias);
  return at::layer_norm(pieces, weight.sizes(), weight, bias, norm.epsilon).flatten(1);
}

at::Tensor matrix_of(const Linear& linear) {
  if (linear.resident) return linear.resident->weight.t().detach();
  at::Tensor matrix = at::empty({linear.weight.inputs(), linear.weight.outputs()});
  linear.weight.unpack(0, linear.weight.outputs(), {matrix.data_ptr<float>(), matrix.stride(0)});
  return matrix;
}

Linear of_expert(const Linear& any, const at::Tensor& index) {
  const auto resident = std::make_shared<Resident>(*any.resident);
  resident->weight = resident->stack.index_select(0, index).squeeze(0);
  return {.weight = any.weight, .resident = resident};
}

}  // namespace floret
