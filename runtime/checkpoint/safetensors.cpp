#include "runtime/checkpoint/safetensors.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/checkpoint/safetensors_writer.hpp"
#include "runtime/checkpoint/truncated.hpp"

namespace floret {
namespace {

using nlohmann::json;

constexpr std::uint64_t length_bytes = 8;
constexpr std::uint64_t max_header_bytes = 100'000'000;  // The format's own limit.

struct Impostor {
  std::string_view magic;
  std::string_view explanation;
};

constexpr auto impostors = std::to_array<Impostor>({
    {"version ", "a git-lfs pointer, not the weights; run 'git lfs pull'"},
    {"GGUF", "a GGUF file under another name; use the model's safetensors release"},
    {"PK\3\4", "a PyTorch pickle under another name; save the model as safetensors"},
});

std::string tensor_called(std::string_view name) {
  return fmt::format("tensor '{}'", printable(name, 200));
}

std::uint64_t header_length(std::string_view prefix, const std::string& source) {
  std::uint64_t length = 0;
  for (const char byte : std::views::reverse(prefix)) {
    length = length << 8U | static_cast<unsigned char>(byte);
  }
  if (length <= max_header_bytes) return length;
  for (const auto& [magic, explanation] : impostors) {
    if (prefix.starts_with(magic)) refuse("{} is {}", source, explanation);
  }
  refuse("{} is corrupt: it claims a header of {} bytes, and the limit is {}", source, length,
         max_header_bytes);
}

bool is_list_of_sizes(const json& list) {
  return list.is_array() && std::ranges::all_of(list, [](const json& size) {
           return size.is_number_unsigned() &&
                  size.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max();
         });
}

bool is_well_formed(const json& entry) {
  if (!entry.is_object()) return false;
  const json offsets = entry.value("data_offsets", json());
  return entry.value("dtype", json()).is_string() &&
         is_list_of_sizes(entry.value("shape", json())) && is_list_of_sizes(offsets) &&
         offsets.size() == 2 && offsets[0] <= offsets[1];
}

std::map<std::string, std::string> texts_of(const json& object) {
  std::map<std::string, std::string> texts;
  for (const auto& [key, value] : object.items()) {
    if (value.is_string()) texts[key] = value;
  }
  return texts;
}

void check_size(const std::string& name, const StoredTensor& tensor, const std::string& source) {
  const auto dtype = tensor.dtype();
  if (!dtype) return;
  std::uint64_t needed = 0;
  try {
    needed = byte_count(*dtype, tensor.shape);
  } catch (const Error& error) {
    refuse("{} is corrupt at {}: {}", source, tensor_called(name), error.what());
  }
  if (needed != tensor.place.range.size()) {
    refuse("{} is corrupt: {} is {} {}, which takes {} bytes, but has {}", source,
           tensor_called(name), tensor.type, to_string(tensor.shape), needed,
           tensor.place.range.size());
  }
}

void check_layout(const StoredTensors& tensors, ByteRange data, const std::string& source) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> in_order;
  for (const auto& [name, tensor] : tensors) {
    in_order.emplace_back(tensor.place.range.begin, tensor.place.range.end, name);
  }
  std::ranges::sort(in_order);
  std::uint64_t filled = data.begin;
  for (const auto& [begin, end, name] : in_order) {
    if (begin < filled) refuse("{} is corrupt: {} overlaps another", source, tensor_called(name));
    if (begin > filled)
      refuse("{} is corrupt: there is a gap before {}", source, tensor_called(name));
    filled = end;
  }
  if (filled > data.end) {
    throw Truncated(fmt::format("{} is truncated: it has {} bytes and its header describes {}",
                                source, data.end, filled));
  }
  if (filled < data.end) {
    refuse("{} is corrupt: {} bytes follow its last tensor", source, data.end - filled);
  }
}

}  // namespace

std::optional<DType> StoredTensor::dtype() const {
  for (const DType known : {DType::f32, DType::f16, DType::bf16}) {
    if (type == safetensors_name(known)) return known;
  }
  return std::nullopt;
}

StoredTensors read_safetensors_header(Repository& repository, const std::string& file,
                                      std::uint64_t size,
                                      std::map<std::string, std::string>* metadata) {
  const std::string source = repository.describe(file);
  const auto read_header_part = [&](ByteRange range) {
    if (range.end > size) {
      throw Truncated(
          fmt::format("{} is truncated: its {} bytes end within the header", source, size));
    }
    return repository.read_part({file, range});
  };
  const std::uint64_t data_begin =
      length_bytes + header_length(read_header_part({0, length_bytes}), source);
  const json header =
      parse_json(read_header_part({length_bytes, data_begin}), "the header of " + source);
  if (!header.is_object()) refuse("{} is corrupt: its header is not a JSON object", source);

  StoredTensors tensors;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name == "__metadata__") {
      if (metadata) *metadata = texts_of(entry);
      continue;
    }
    if (!is_well_formed(entry)) {
      refuse("{} is corrupt: {} lacks a valid dtype, shape or data_offsets", source,
             tensor_called(name));
    }
    const auto [begin, end] = entry["data_offsets"].get<std::array<std::uint64_t, 2>>();
    StoredTensor tensor{entry["dtype"].get<std::string>(),
                        entry["shape"].get<Shape>(),
                        {file, {data_begin + begin, data_begin + end}}};
    check_size(name, tensor, source);
    tensors.emplace(name, std::move(tensor));
  }
  check_layout(tensors, {data_begin, size}, source);
  return tensors;
}

}  // namespace floret
