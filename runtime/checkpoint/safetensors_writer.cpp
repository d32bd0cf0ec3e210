#include "runtime/checkpoint/safetensors_writer.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "runtime/base/rounding.hpp"

namespace floret {
namespace {

constexpr std::size_t length_bytes = 8;

}  // namespace

const char* safetensors_name(DType dtype) {
  switch (dtype) {
    case DType::f16: return "F16";
    case DType::bf16: return "BF16";
    case DType::i64: return "I64";
    case DType::boolean: return "BOOL";
    case DType::f32: break;
  }
  return "F32";
}

std::string encode_safetensors(const std::map<std::string, Tensor>& tensors,
                               const std::map<std::string, std::string>& metadata) {
  // The widest elements go first, so that all are aligned.
  std::vector<std::pair<std::string, Tensor>> in_order(tensors.begin(), tensors.end());
  std::ranges::stable_sort(in_order, std::greater{},
                           [](const auto& entry) { return size_of(entry.second.dtype()); });
  auto entries = nlohmann::json::object();
  if (!metadata.empty()) entries["__metadata__"] = metadata;
  std::size_t data_bytes = 0;
  for (const auto& [name, tensor] : in_order) {
    entries[name] = {{"dtype", safetensors_name(tensor.dtype())},
                     {"shape", tensor.shape()},
                     {"data_offsets", {data_bytes, data_bytes + tensor.bytes().size()}}};
    data_bytes += tensor.bytes().size();
  }
  std::string header = entries.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  // Padded, so that the data starts aligned.
  header.resize(round_up(header.size(), length_bytes), ' ');

  std::string file;
  file.reserve(length_bytes + header.size() + data_bytes);
  for (std::size_t i = 0; i < length_bytes; ++i) file += static_cast<char>(header.size() >> 8 * i);
  file += header;
  for (const auto& [name, tensor] : in_order) {
    file.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  }
  return file;
}

}  // namespace floret
