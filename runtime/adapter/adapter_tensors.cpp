#include "runtime/adapter/adapter_tensors.hpp"

#include <algorithm>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/adapter/folder_names.hpp"
#include "runtime/base/elements.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/finite.hpp"
#include "runtime/base/text.hpp"
#include "runtime/checkpoint/truncated.hpp"

namespace floret {
namespace {

constexpr std::size_t max_quoted = 200;

}  // namespace

AdapterTensors::AdapterTensors(Repository& folder) {
  const std::string file = folder_names::weights_file;
  const auto size = folder.size(file);
  source_ = folder.describe(file);
  if (!size && folder.size(folder_names::pickle_file)) {
    refuse(
        "{} is a pickle, which Floret does not load because a pickle can run code; convert the "
        "adapter to safetensors with peft's save_pretrained",
        folder.describe(folder_names::pickle_file));
  }
  if (!size) refuse("{} is missing", source_);
  tensors_ = read_downloaded_header(folder, file, *size);
  const FileRange whole{file, {0, *size}};
  held_ = folder.fetch({&whole, 1});
  file_ = Descriptor(::open(folder.local_path(file).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file_) refuse("cannot read {}: {}", source_, system_error_text());
}

void AdapterTensors::claim(const std::string& name, const Shape& shape) {
  if (!has(name)) {
    refuse("{} has no tensor '{}', which {} calls for; is the adapter for this model?", source_,
           name, folder_names::config_file);
  }
  const StoredTensor& tensor = tensors_.at(name);
  if (tensor.shape != shape) {
    refuse("tensor '{}' in {} is {}, but the model and {} call for {}", name, source_,
           to_string(tensor.shape), folder_names::config_file, to_string(shape));
  }
  if (!tensor.dtype()) {
    refuse("tensor '{}' in {} is {}; Floret reads F32, F16 and BF16", name, source_,
           printable(tensor.type, max_quoted));
  }
  claimed_.insert(name);
}

void AdapterTensors::refuse_unclaimed() const {
  for (const auto& [name, tensor] : tensors_) {
    if (claimed_.contains(name)) continue;
    refuse("tensor '{}' in {} belongs to nothing that {} adapts; is the adapter for this model?",
           printable(name, max_quoted), source_, folder_names::config_file);
  }
}

Tensor AdapterTensors::read(const std::string& name) const {
  return read_elements(name, 0, tensors_.at(name).shape);
}

Tensor AdapterTensors::read_floats(const std::string& name) const {
  Tensor tensor(DType::f32, tensors_.at(name).shape);
  read(name, 0, tensor.floats());
  return tensor;
}

void AdapterTensors::read(const std::string& name, std::int64_t first,
                          std::span<float> values) const {
  const Tensor stored = read_elements(name, first, {std::ssize(values)});
  with_element(stored.dtype(), [&]<class Element>(Element) {
    const std::byte* elements = stored.bytes().data();
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = widen(read_unaligned<Element>(elements, i));
    }
  });
  if (!all_finite(values)) {
    refuse("tensor '{}' in {} holds a value that is not finite", name, source_);
  }
}

Tensor AdapterTensors::read_elements(const std::string& name, std::int64_t first,
                                     Shape shape) const {
  const StoredTensor& stored = tensors_.at(name);
  Tensor tensor(stored.dtype().value_or(DType::f32), std::move(shape));
  auto offset = static_cast<off_t>(stored.place.range.begin + byte_count(tensor.dtype(), {first}));
  for (std::span<std::byte> rest = tensor.bytes(); !rest.empty();) {
    const ssize_t count = ::pread(file_.get(), rest.data(), rest.size(), offset);
    if (count < 0) refuse("cannot read {}: {}", source_, system_error_text());
    if (count == 0) refuse("{} has changed since it was opened", source_);
    rest = rest.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
  return tensor;
}

}  // namespace floret
