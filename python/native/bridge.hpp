#pragma once

#include <algorithm>
#include <future>
#include <stop_token>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "runtime/base/tensor.hpp"
#include "runtime/transport/stoppable.hpp"

namespace floret::python {

namespace nb = nanobind;

void bind_files(nb::module_& module);
void bind_blocks(nb::module_& module);
void bind_experts(nb::module_& module);

inline bool is_main_thread() {
  const nb::object main = nb::module_::import_("threading").attr("main_thread")();
  return nb::cast<std::uint64_t>(main.attr("ident")) == PyThread_get_thread_ident();
}

/// Runs `work(stop)` without the GIL. Only the main thread hears of Ctrl-C, so that one's work
/// goes to another, and is stopped if a signal's handler raises.
template <class Work>
auto interruptibly(Work work) {
  if (!is_main_thread()) {
    const nb::gil_scoped_release released;
    return work(std::stop_token());
  }
  bool was_interrupted = false;
  std::future<decltype(work(std::stop_token()))> result;
  {
    const nb::gil_scoped_release released;
    std::stop_source stop;
    result = std::async(std::launch::async, std::move(work), stop.get_token());
    while (!was_interrupted && result.wait_for(stop_check_period) != std::future_status::ready) {
      const nb::gil_scoped_acquire acquired;
      was_interrupted = PyErr_CheckSignals() != 0;
    }
    if (was_interrupted) stop.request_stop();
    result.wait();
  }
  if (was_interrupted) throw nb::python_error();
  return result.get();
}

/// NumPy has no bfloat16, so that passes as int16.
inline nb::dlpack::dtype to_numpy(DType dtype) {
  switch (dtype) {
    case DType::f16: return {nb::dtype<float>().code, 16, 1};
    case DType::bf16: return nb::dtype<std::int16_t>();
    case DType::i64: return nb::dtype<std::int64_t>();
    case DType::boolean: return nb::dtype<bool>();
    case DType::f32: break;
  }
  return nb::dtype<float>();
}

}  // namespace floret::python

/// A Tensor is a NumPy array in Python. It is copied on the way in, and shared on the way out.
template <>
struct nanobind::detail::type_caster<floret::Tensor> {
  NB_TYPE_CASTER(floret::Tensor, const_name("numpy.ndarray"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept try {
    using floret::DType;
    ndarray<ro, c_contig, device::cpu> array;
    if (!try_cast(source, array, false)) return false;
    for (const DType dtype : {DType::f32, DType::f16, DType::i64, DType::boolean}) {
      if (floret::python::to_numpy(dtype) != array.dtype()) continue;
      value = {dtype, {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
      std::copy_n(static_cast<const std::byte*>(array.data()), array.nbytes(),
                  value.bytes().data());
      return true;
    }
    return false;
  } catch (const std::exception&) {
    return false;
  }

  static handle from_cpp(const floret::Tensor& tensor, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept try {
    const capsule owner(new floret::Tensor(tensor),
                        [](void* kept) noexcept { delete static_cast<floret::Tensor*>(kept); });
    const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
    return ndarray<numpy>(tensor.bytes().data(), shape.size(), shape.data(), owner, nullptr,
                          floret::python::to_numpy(tensor.dtype()))
        .cast()
        .release();
  } catch (const std::exception&) {
    return {};
  }
};
