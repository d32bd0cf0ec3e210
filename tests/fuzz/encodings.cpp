// An input is a byte each for an encoding, a type and three sizes, and then bytes that are both
// decoded under that header and encoded as float32 rows.

#include <array>
#include <cstring>
#include <numeric>

#include "tests/fuzz/target.hpp"
#include "tests/support/encoding_promises.hpp"

namespace floret::fuzz {
namespace {

constexpr std::size_t header_bytes = 5;
constexpr int encoding_count = static_cast<int>(Encoding::blockwise8) + 1;
constexpr int dtype_count = static_cast<int>(DType::boolean) + 1;

TensorHeader header_of(std::string_view input) {
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(input[at]); };
  TensorHeader header{static_cast<DType>(byte(1) % dtype_count),
                      {},
                      static_cast<Encoding>(byte(0) % encoding_count)};
  // The high bytes stand for the powers of two up to the negative one, and for no dimension.
  for (const unsigned size : {byte(2), byte(3), byte(4)}) {
    if (size < 190) header.shape.push_back(size);
    if (size >= 192) header.shape.push_back(static_cast<std::int64_t>(1ULL << (size - 192)));
  }
  return header;
}

void decode(const TensorHeader& header, std::string bytes) {
  const std::size_t size = encoded_size(header);
  expect(accepts([&] { decode_tensor(header, bytes); }) == (size == bytes.size()),
         "any bytes of the right size decode, and no others");
  if (size > 4 * bytes.size()) return;
  bytes.resize(size);
  const Tensor tensor = decode_tensor(header, bytes);
  expect(tensor.shape() == header.shape && tensor.dtype() == header.dtype &&
             tensor.bytes().size() <= 4 * size,
         "a tensor has its header's shape, and at most four times the bytes that travelled");
  expect(encode_tensor(tensor, header.encoding).size() == size, "it can travel on");
}

void encode(const TensorHeader& header, std::string_view bytes) {
  const auto values = static_cast<std::int64_t>(bytes.size() / sizeof(float));
  if (values == 0 || header.shape.empty()) return;
  const std::int64_t width = std::clamp<std::int64_t>(header.shape.back(), 1, values);
  const Tensor rows(DType::f32, {values / width, width});
  std::memcpy(rows.bytes().data(), bytes.data(), rows.bytes().size());
  const auto broken = test::broken_promise(rows, header.encoding);
  expect(!broken, broken.value_or(""));
}

bool run(std::string_view input) {
  if (input.size() < header_bytes) return false;
  const TensorHeader header = header_of(input);
  encode(header, input.substr(header_bytes));
  return accepts([&] { decode(header, std::string(input.substr(header_bytes))); });
}

Inputs seeds() {
  Inputs inputs;
  for (const char width : std::array<char, 2>{2, 70}) {
    const Tensor values(DType::f32, {2, width});
    std::iota(values.floats().begin(), values.floats().end(), -2.5F);
    for (char encoding = 0; encoding < encoding_count; ++encoding) {
      inputs.push_back(std::string{encoding, 0, 1, 2, width} +
                       encode_tensor(values, Encoding::none));
    }
  }
  return inputs;
}

}  // namespace

const Target encodings{"encodings", run, seeds};

}  // namespace floret::fuzz
