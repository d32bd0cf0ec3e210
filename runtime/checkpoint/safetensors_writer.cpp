#include "runtime/checkpoint/safetensors_writer.hpp"

#include <nlohmann/json.hpp>

namespace floret {
namespace {

constexpr std::size_t length_bytes = 8;

const char* type_name(DType dtype) {
  if (dtype == DType::f32) return "F32";
  return dtype == DType::f16 ? "F16" : "BF16";
}

}  // namespace

std::string encode_safetensors(const std::map<std::string, Tensor>& tensors,
                               const std::map<std::string, std::string>& metadata) {
  auto entries = nlohmann::json::object();
  if (!metadata.empty()) entries["__metadata__"] = metadata;
  std::size_t data_bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    entries[name] = {{"dtype", type_name(tensor.dtype())},
                     {"shape", tensor.shape()},
                     {"data_offsets", {data_bytes, data_bytes + tensor.bytes().size()}}};
    data_bytes += tensor.bytes().size();
  }
  std::string header = entries.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  // Padded, so that the data starts aligned.
  header.resize((header.size() + length_bytes - 1) / length_bytes * length_bytes, ' ');

  std::string file;
  file.reserve(length_bytes + header.size() + data_bytes);
  for (std::size_t i = 0; i < length_bytes; ++i) file += static_cast<char>(header.size() >> 8 * i);
  file += header;
  for (const auto& [name, tensor] : tensors) {
    file.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  }
  return file;
}

}  // namespace floret
