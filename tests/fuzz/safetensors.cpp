// An input is a file. One of two parts is a header and the data, and gets the length put before it.

#include "runtime/checkpoint/safetensors.hpp"

#include "runtime/checkpoint/safetensors_writer.hpp"
#include "runtime/wire/encoding.hpp"
#include "tests/fuzz/small_model.hpp"

namespace floret::fuzz {
namespace {

using Metadata = std::map<std::string, std::string>;

struct Contents {
  std::map<std::string, Tensor> tensors;
  Metadata metadata;
};

std::string file_of(const Inputs& parts) {
  if (parts.size() == 1) return parts.front();
  std::string length;
  for (unsigned i = 0; i < 8; ++i) length += static_cast<char>(parts[0].size() >> (8 * i));
  return length + parts[0] + parts[1];
}

Contents read(const std::string& file) {
  MemoryRepository repository(MemoryRepository::Files{{"model.safetensors", file}});
  Contents contents;
  for (const auto& [name, stored] :
       read_safetensors_header(repository, "model.safetensors", file.size(), &contents.metadata)) {
    const std::string bytes = repository.read_part(stored.place);
    const auto dtype = stored.dtype();
    if (!dtype) continue;
    expect(accepts([&] { contents.tensors[name] = decode_tensor({*dtype, stored.shape}, bytes); }),
           "a tensor has the bytes of its shape");
  }
  return contents;
}

bool run(std::string_view input) {
  Contents contents;
  if (!accepts([&] { contents = read(file_of(parts_of(input))); })) return false;
  const std::string written = encode_safetensors(contents.tensors, contents.metadata);
  const Contents again = read(written);
  expect(encode_safetensors(again.tensors, again.metadata) == written,
         "a file reads as it was written");
  return true;
}

Inputs seeds() {
  return {encode_safetensors({{"a", Tensor::zeros({2, 1})}}, {{"format", "pt"}}),
          R"({"__metadata__": {"format": "pt"},
              "a": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [0, 4]},
              "b": {"dtype": "F16", "shape": [], "data_offsets": [4, 6]},
              "empty": {"dtype": "F32", "shape": [3, 0], "data_offsets": [6, 6]},
              "other": {"dtype": "U8", "shape": [2], "data_offsets": [6, 8]}})" +
              next_part + "12345678"};
}

}  // namespace

const Target safetensors{"safetensors", run, seeds, "GGUF PK\3\4 version"};

}  // namespace floret::fuzz
