#include "runtime/checkpoint/checked_file.hpp"

#include <algorithm>

#include "runtime/base/files.hpp"
#include "runtime/base/format_version.hpp"
#include "runtime/base/hasher.hpp"
#include "runtime/checkpoint/folder_repository.hpp"
#include "runtime/checkpoint/safetensors.hpp"
#include "runtime/checkpoint/safetensors_writer.hpp"
#include "runtime/checkpoint/unreadable.hpp"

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

// A later format may have other types, so a tensor of an unknown one is only left out.
CheckedFile read_unchecked(const std::filesystem::path& file) try {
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
} catch (const Unreadable&) {
  throw;
} catch (const Error& error) {
  throw CheckedFile::Damaged(error.what());
}

bool has_only_its_version_changed(CheckedFile contents, std::uint64_t newest) {
  for (std::uint64_t version = 1; version <= newest; ++version) {
    contents.metadata["version"] = std::to_string(version);
    if (contents.is_whole()) return true;
  }
  return false;
}

}  // namespace

CheckedFile CheckedFile::read(const std::filesystem::path& file, std::uint64_t newest) {
  CheckedFile contents = read_unchecked(file);
  if (!contents.metadata.contains("version")) throw Damaged("it has no format version");
  // Before the checksum, which a later format may compute otherwise.
  try {
    refuse_later_version(file.string(), contents.metadata.at("version"), newest);
  } catch (const LaterFormat&) {
    if (!has_only_its_version_changed(contents, newest)) throw;
  }
  if (!contents.is_whole()) throw Damaged("its checksum is wrong");
  return contents;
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
