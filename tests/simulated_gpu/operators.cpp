// Each operator with a kernel for the CPU gets one for CUDA, which calls it on the same memory.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>
#include <torch/library.h>

#include "tests/simulated_gpu/simulated_gpu.hpp"

namespace simulated {
namespace {

using at::Tensor;
using c10::DispatchKey;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

void lay_out_like(const Tensor& tensor, const Tensor& model) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(),
                                                      model.storage_offset());
}

Tensor alias(const Tensor& model, c10::Storage storage, DispatchKey key) {
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                           c10::DispatchKeySet(key), model.dtype());
  lay_out_like(tensor, model);
  return tensor;
}

Tensor on_host(const Tensor& tensor) {
  return tensor.is_cuda() ? alias(tensor, behind(tensor.storage()), DispatchKey::CPU) : tensor;
}

Tensor on_gpu(const Tensor& host, int index) {
  const c10::Storage storage({}, host.storage().nbytes(), adopt(host.storage(), index),
                             c10::GetAllocator(at::kCUDA), true);
  return alias(host, storage, DispatchKey::CUDA);
}

/// Replaces each tensor in a value, which may be a list.
void replace_tensors(c10::IValue& value, const std::function<Tensor(const Tensor&)>& replace) {
  const auto replaced = [&](const c10::IValue& one) -> c10::IValue {
    return one.isTensor() && one.toTensor().defined() ? replace(one.toTensor()) : one;
  };
  value = replaced(value);
  if (!value.isList()) return;
  const c10::impl::GenericList list = value.toList().copy();
  for (std::size_t i = 0; i < list.size(); ++i) list.set(i, replaced(list.get(i)));
  value = list;
}

/// One call of an operator.
class Call {
public:
  Call(const c10::OperatorHandle& op, torch::jit::Stack& stack)
      : op_(op), name_(op.schema().name()), stack_(stack) {}

  void run() {
    const auto& arguments = op_.schema().arguments();
    const std::size_t first = stack_.size() - arguments.size();
    for (std::size_t i = 0; i < arguments.size(); ++i) bring(arguments[i], stack_[first + i]);
    gpu(index_).count_operator();
    if (!wait_.empty()) gpu(index_).count_wait(wait_);

    op_.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), &stack_);

    for (const auto& [device, host] : written_) follow_resizing(device, host);
    for (std::size_t i = first; i < stack_.size(); ++i) {
      replace_tensors(stack_[i], [&](const Tensor& host) { return send_back(host); });
    }
  }

private:
  void meet(c10::Device device) {
    const c10::DeviceIndex index =
        device.has_index() ? device.index() : at::detail::getCUDAHooks().getCurrentDevice();
    TORCH_CHECK(index_ < 0 || index_ == index, name_, " got tensors on two GPUs");
    index_ = index;
  }

  void bring(const c10::Argument& argument, c10::IValue& value) {
    if (value.isDevice()) {
      meet(value.toDevice());
      value = c10::Device(at::kCPU);
    }
    TORCH_CHECK(argument.name() != "pin_memory" || value.isNone() || !value.toBool(),
                "only main memory can be pinned");
    if (argument.name() == "output_size" && !value.isNone()) wait_.clear();
    const bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
    replace_tensors(value, [&](const Tensor& tensor) {
      check(argument.name(), tensor, is_written);
      if (!tensor.is_cuda()) return tensor;
      meet(tensor.device());
      Tensor host = on_host(tensor);
      if (is_written) written_.emplace_back(tensor, host);
      return host;
    });
  }

  void check(const std::string& argument, const Tensor& tensor, bool is_written) {
    if (argument == "indices" && is_among(name_, {"aten::index", "aten::_index_put_impl_"})) {
      if (!tensor.is_cuda()) wait_ = "indices in main memory";
      if (tensor.scalar_type() == at::kBool) wait_ = "a mask as an index";
      return;
    }
    const bool takes_scalars = op_.hasTag(at::Tag::pointwise) || argument.starts_with("value");
    TORCH_CHECK(tensor.is_cuda() || (takes_scalars && tensor.dim() == 0 && !is_written), name_,
                " got '", argument, "' in main memory, and other tensors on a GPU");
    const bool is_product =
        is_among(name_, {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::mv"});
    TORCH_CHECK(!is_product || tensor.is_floating_point(), name_, " has no integers on CUDA");
  }

  void follow_resizing(const Tensor& device, const Tensor& host) const {
    const c10::Storage& storage = device.storage();
    if (storage.nbytes() != host.storage().nbytes()) {
      storage.set_data_ptr_noswap(adopt(host.storage(), index_));
      storage.set_nbytes(host.storage().nbytes());
    }
    if (device.sizes() != host.sizes() || device.strides() != host.strides()) {
      lay_out_like(device, host);
    }
  }

  Tensor send_back(const Tensor& result) const {
    for (const auto& [device, host] : written_) {
      if (host.is_same(result)) return device;
    }
    Tensor device = on_gpu(result, index_);
    if (name_.starts_with("aten::empty")) {
      spoil(result.storage().mutable_data(), result.storage().nbytes());
    }
    return device;
  }

  /// Whether the host needs the elements in order to return.
  bool reads_back() const {
    return op_.hasTag(at::Tag::data_dependent_output) ||
           (op_.hasTag(at::Tag::dynamic_output_shape) && name_ != "aten::index");
  }

  const c10::OperatorHandle& op_;
  const std::string& name_;
  torch::jit::Stack& stack_;
  std::string wait_ = reads_back() ? name_ : "";
  c10::DeviceIndex index_ = -1;
  std::vector<std::pair<Tensor, Tensor>> written_;  // On the device, and on the host.
};

void compute(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  Call(op, *stack).run();
}

/// A view touches no element, so the CPU's kernel takes a GPU's tensor as it is.
void view(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.numel() == 0) return to;
  Gpu& device = gpu((to.is_cuda() ? to : from).get_device());
  device.count_operator();
  if (!to.is_cuda()) {
    TORCH_CHECK(!non_blocking, "a download that does not block is not simulated");
    device.count_wait("download");
  } else if (!from.is_cuda()) {
    // CUDA converts and rearranges on the host, in memory that is not pinned.
    const bool is_direct = from.is_pinned() && from.dtype() == to.dtype() &&
                           (from.is_contiguous() || from.strides() == to.strides());
    if (!non_blocking) device.count_wait("blocking upload");
    if (non_blocking && !is_direct) device.count_wait("unpinned upload");
  }
  on_host(to).copy_(on_host(from));
  return to;
}

/// Products of 16-bit matrices that are summed and returned in float32, which only CUDA has.
template <Tensor (*multiply)(const Tensor&, const Tensor&)>
Tensor widening(const Tensor& a, const Tensor& b, at::ScalarType type) {
  TORCH_CHECK(a.is_cuda() && a.device() == b.device(), "the factors are on different devices");
  TORCH_CHECK(a.dtype() == b.dtype(), "the factors have different types");
  TORCH_CHECK(type == a.scalar_type() || (type == at::kFloat && a.element_size() == 2),
              "out_dtype must be the factors', or float32 for 16-bit factors");
  gpu(a.get_device()).count_operator();
  return on_gpu(multiply(on_host(a).to(type), on_host(b).to(type)), a.get_device());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !op->hasKernelForDispatchKey(DispatchKey::CPU)) continue;
    if (!name.name.starts_with("aten::") || name.name.ends_with("_for_cpu")) continue;
    const auto& results = op->schema().returns();
    const c10::AliasInfo* const shared = results.empty() ? nullptr : results[0].alias_info();
    library.impl(toString(name).c_str(),
                 shared && !shared->isWrite()
                     ? torch::CppFunction::makeFromBoxedFunction<view>()
                     : torch::CppFunction::makeFromBoxedFunction<compute>());
  }
  library.impl("copy_", copy);
  library.impl("mm.dtype", widening<at::mm>);
  library.impl("bmm.dtype", widening<at::bmm>);
}

}  // namespace
}  // namespace simulated
