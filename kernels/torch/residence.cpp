#include "kernels/torch/residence.hpp"

#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>

#include "kernels/storage/mapping.hpp"
#include "kernels/torch/transfer.hpp"
#include "kernels/torch/weights.hpp"

namespace floret {
namespace {

/// A view by panels, with its elements in the order that a Resident's weight has.
at::Tensor arrange(const PackedMatrix& matrix) {
  std::byte* const bytes = matrix.bytes().data();
  if (const auto element = element_of(matrix.type())) {
    const at::Tensor panels =
        at::from_blob(bytes, {matrix.panels(), matrix.inputs(), panel_width}, to_torch(*element));
    return panels.transpose(1, 2);
  }
  const auto group = static_cast<std::int64_t>(PackedMatrix::bytes_for(matrix.type(), 1, 1));
  return at::from_blob(bytes, {std::ssize(matrix.bytes())}, at::kByte)
      .view({matrix.panels(), -1, group});
}

/// The CPU has none, and nor have GPUs before Ampere for bfloat16.
bool has_narrow_product(const at::Tensor& weights) try {
  if (weights.is_cpu() || weights.element_size() != 2) return false;
  const at::Tensor trial = at::zeros({8, 8}, weights.options());
  return at::mm(trial, trial, at::kFloat).defined();
} catch (const c10::Error& error) {
  if (is_out_of_memory(error)) throw;
  return false;
}

at::Tensor copy_to(DeviceName device, const std::vector<float>& floats) {
  if (floats.empty()) return {};
  return view(floats).to(to_torch(device), at::kFloat, /*non_blocking=*/false, /*copy=*/true);
}

/// Layers of one shape, into one stack.
void move_together(DeviceName device, const std::vector<Linear*>& layers) {
  at::Tensor panels;
  at::Tensor stack;
  bool is_narrow = false;
  for (int index = 0; Linear* const layer : layers) {
    const PackedMatrix packed = layer->weight;
    if (packed.type() != layers.front()->weight.type()) {
      refuse("a mixture's experts are stored in different types; choose one with --weights");
    }
    const at::Tensor arranged = arrange(packed);
    if (!stack.defined()) {
      Shape shape = arranged.sizes().vec();
      shape.insert(shape.begin(), std::ssize(layers));
      panels = at::empty(shape, arranged.options().device(to_torch(device)));
      stack = is_quantized(packed.type()) ? panels
                                          : panels.flatten(1, 2).narrow(1, 0, packed.outputs());
      is_narrow = has_narrow_product(stack);
    }
    panels[index].copy_(arranged);
    layer->resident = std::make_shared<Resident>(
        Resident{stack[index++], copy_to(device, layer->bias), stack, is_narrow});
    layer->weight = {packed.type(), packed.inputs(), packed.outputs(), nullptr};
    // At once, since the rest of its block shares that memory and keeps it.
    release_memory(packed.bytes());
  }
}

}  // namespace

void move_to(DeviceName device, Linear& linear) {
  on_device(device, [&] { move_together(device, {&linear}); });
}

void move_to(DeviceName device, Mixture& mixture) {
  move_to(device, mixture.router);
  for (const auto layer : {&GatedMlp::gate_up, &GatedMlp::down}) {
    std::vector<Linear*> layers;
    layers.reserve(mixture.experts.size());
    for (GatedMlp& expert : mixture.experts) layers.push_back(&(expert.*layer));
    on_device(device, [&] { move_together(device, layers); });
  }
}

void move_to(DeviceName device, Norm& norm) {
  norm.resident = on_device(device, [&] {
    return std::make_shared<Resident>(
        Resident{copy_to(device, norm.weight), copy_to(device, norm.bias)});
  });
}

std::shared_ptr<const Resident> copy_to(DeviceName device, const Tensor& tensor) {
  if (tensor.bytes().empty()) return nullptr;
  return on_device(device, [&] {
    return std::make_shared<Resident>(Resident{to_torch(tensor).to(to_torch(device))});
  });
}

}  // namespace floret
