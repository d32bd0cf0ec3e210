#include "runtime/checkpoint/checked_file.hpp"

#include <algorithm>

#include "runtime/base/files.hpp"
#include "runtime/base/format_version.hpp"
#include "runtime/base/hasher.hpp"
#include "runtime/checkpoint/folder_repository.hpp"
#include "runtime/checkpoint/safetensors.hpp"
#include "runtime/checkpoint/safetensors_writer.hpp"

namespace floret {
namespace {

std::string checksum_of(const CheckedFile& file) {
  Hasher hasher;
  for (const auto& [key, value] : file.metadata) {
    if (key != "checksum") hasher.add(fmt::format("{}={}", key, value));
  }
  for (const auto& [name, tensor] : file.tensors) {
    hasher.add(name);
    hasher.add(safetensors_name(tensor.dtype()) + to_string(tensor.shape()));
    hasher.add({reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()});
  }
  return hasher.finish();
}

std::optional<DType> dtype_of(const StoredTensor& stored) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::i64, DType::boolean}) {
    if (stored.type == safetensors_name(dtype) &&
        byte_count(dtype, stored.shape) == stored.place.range.size()) {
      return dtype;
    }
  }
  return std::nullopt;
}

}  // namespace

CheckedFile CheckedFile::read(const std::filesystem::path& file) {
  const auto folder = open_folder(file.parent_path());
  const std::string name = file.filename();
  CheckedFile contents;
  for (const auto& [key, stored] :
       read_safetensors_header(*folder, name, folder->size(name).value_or(0), &contents.metadata)) {
    const auto dtype = dtype_of(stored);
    if (!dtype) continue;
    const Tensor& tensor = contents.tensors[key] = Tensor(*dtype, stored.shape);
    if (tensor.bytes().empty()) continue;
    const std::string bytes = folder->read_part(stored.place);
    std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.bytes().begin());
  }
  return contents;
}

void CheckedFile::refuse_if_later(const std::filesystem::path& file, std::uint64_t newest) const
    try {
  if (metadata.contains("version"))
    refuse_later_version(file.string(), metadata.at("version"), newest);
} catch (const LaterFormat&) {
  CheckedFile mended = *this;
  for (std::uint64_t version = 1; version <= newest; ++version) {
    mended.metadata["version"] = std::to_string(version);
    if (mended.is_whole()) return;
  }
  throw;
}

bool CheckedFile::is_whole() const {
  return metadata.contains("checksum") && metadata.at("checksum") == checksum_of(*this);
}

void CheckedFile::write(const std::filesystem::path& file) const {
  std::map<std::string, std::string> checked = metadata;
  checked["checksum"] = checksum_of(*this);
  write_file(file, encode_safetensors(tensors, checked));
}

}  // namespace floret
