#include "runtime/wire/encoding.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "tests/support/checks.hpp"
#include "tests/support/encoding_promises.hpp"
#include "tests/support/seeded.hpp"

namespace floret {
namespace {

using enum Encoding;
using test::check_fails;

constexpr std::array lossy{float16, bfloat16, meanstd16, uniform8, quantile8, blockwise8};
constexpr float largest = std::numeric_limits<float>::max();
constexpr float infinity = std::numeric_limits<float>::infinity();

Tensor row_of(const std::vector<float>& values) {
  Tensor tensor(DType::f32, {1, std::ssize(values)});
  std::ranges::copy(values, tensor.floats().begin());
  return tensor;
}

Tensor normals(Shape shape, unsigned seed = 1) {
  Tensor tensor(DType::f32, std::move(shape));
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  for (float& value : tensor.floats()) value = normal(random);
  return tensor;
}

Tensor round_trip(const Tensor& tensor, Encoding encoding) {
  return decode_tensor({DType::f32, tensor.shape(), encoding}, encode_tensor(tensor, encoding));
}

double mean_squared_error(const Tensor& tensor, Encoding encoding) {
  const Tensor decoded = round_trip(tensor, encoding);
  const float* next = decoded.floats().data();
  double sum = 0;
  for (const double value : tensor.floats()) sum += std::pow(value - *next++, 2);
  return sum / static_cast<double>(tensor.floats().size());
}

bool all_finite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.floats(), [](float value) { return std::isfinite(value); });
}

bool same_bits(const Tensor& one, const Tensor& other) {
  return std::ranges::equal(one.bytes(), other.bytes());
}

std::string hex(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

void check_bytes(const Tensor& tensor, Encoding encoding, std::string expected) {
  std::erase(expected, ' ');
  CHECK(hex(encode_tensor(tensor, encoding)) == expected);
}

}  // namespace

TEST_CASE("encodings meet hivemind's error bounds on standard normals") {
  const Tensor tensor = normals({128, 128, 64});
  CHECK(same_bits(round_trip(tensor, none), tensor));
  CHECK(mean_squared_error(tensor, float16) < 5e-8);
  CHECK(mean_squared_error(tensor, meanstd16) < 5e-8);
  // With three bits fewer than float16, its steps are 8 times as long, and their squares 64 times.
  CHECK(mean_squared_error(tensor, bfloat16) < 64 * 5e-8);
  CHECK(mean_squared_error(tensor, uniform8) < 8e-4);
  CHECK(mean_squared_error(tensor, quantile8) < 8e-4);
  CHECK(mean_squared_error(tensor, blockwise8) < 8e-4);
}

TEST_CASE("float16 and bfloat16 have the bytes that torch gives, ties and subnormals included") {
  const Tensor row = row_of({0, -0.0F, 1, -2, 0.1F, std::numbers::pi_v<float>, 0x1.002p0F,
                             0x1.006p0F, 0x1.01p0F, 0x1.03p0F, 0x1p-24F, 0x1p-25F, 65504});
  check_bytes(row, float16, "0000 0080 003c 00c0 662e 4842 003c 023c 043c 0c3c 0100 0000 ff7b");
  check_bytes(row, bfloat16, "0000 0080 803f 00c0 cd3d 4940 803f 803f 803f 823f 8033 0033 8047");
}

TEST_CASE("float16 and bfloat16 saturate rather than overflow") {
  check_bytes(row_of({65520, -1e9F, infinity}), float16, "ff7b fffb 007c");
  check_bytes(row_of({largest, -largest, infinity}), bfloat16, "7f7f 7fff 807f");
}

// The bytes are NumPy's, from the formulas in docs/protocol.md.
TEST_CASE("the encodings with statistics have their documented layouts") {
  const Tensor row = row_of({-3, -1, 0, 0.25F, 0.5F, 2, 7, 100});
  check_bytes(row, meanstd16, "00805341 90a50342 e2b7 eab6 6db6 4eb6 2fb6 74b5 0cb2 4641");
  check_bytes(row, uniform8, "000040c0 0000c842 00050708090c19ff");
  check_bytes(row, blockwise8, "0000c842 eaf300060912227f");

  std::vector<float> cubes;
  for (int i = -200; i < 312; ++i) cubes.push_back(static_cast<float>(i * i * i));
  const std::string bytes = encode_tensor(row_of(cubes), quantile8);
  REQUIRE(bytes.size() == 64 + 512);
  CHECK(hex(bytes.substr(0, 64)) ==
        "0024f4ca2e7ff0cab0e3ecca10d2deca001cbeca005856ca006026c900000044"
        "b86385492e7ff04a2cca8a4b5cddc34b4877d84b4618e14b8c49e34b747ee54b");
  std::string some_levels;
  for (std::size_t i = 64; i < bytes.size(); i += 32) some_levels += bytes[i];
  CHECK(hex(some_levels) == "004d5b636e7577777a828a8e959da5b3");
}

TEST_CASE("a row decodes the same whatever travels with it") {
  const Tensor batch = normals({3, 84});
  batch.floats()[0] = 30'000;
  batch.floats().back() = std::nanf("");
  for (const Encoding encoding : lossy) {
    CAPTURE(encoding);
    CHECK(same_bits(round_trip(batch, encoding).slice(1, 2),
                    round_trip(batch.slice(1, 2), encoding)));
  }
}

TEST_CASE("quantile8 keeps the rest of a row accurate beside huge outliers") {
  const Tensor row = normals({1, 576});
  row.floats()[10] = 30'000;
  row.floats()[400] = -9'000;
  CHECK(mean_squared_error(row, quantile8) < 8e-4);
}

TEST_CASE("finite rows stay finite, and constant ones keep their value") {
  const float least = std::numeric_limits<float>::denorm_min();
  const std::vector<std::vector<float>> extreme{
      {largest, -largest, 0}, {largest, largest, -largest}, {least, 0, 0, 0, 0}, {-least, least}};
  for (const Encoding encoding : lossy) {
    CAPTURE(encoding);
    for (const auto& values : extreme) CHECK(all_finite(round_trip(row_of(values), encoding)));
    for (const std::size_t width : {1, 2, 64, 65}) {
      for (const float value : {0.0F, -2.5F}) {
        CHECK(mean_squared_error(row_of(std::vector(width, value)), encoding) == 0);
      }
    }
  }
}

TEST_CASE("any values arrive within half a step, at any scale, offset and width") {
  test::for_seeds(300, [](test::Dice& dice) {
    const Tensor rows = normals({dice.between(1, 3), dice.between(1, 200)}, dice.engine());
    const int exponent = dice.between(-150, 120);
    const float offset = dice.pick(std::array{0.0F, 1.0F, -100.0F});
    for (float& value : rows.floats()) {
      value = std::ldexp(value + offset, exponent);
      if (dice.one_in(300)) value = std::bit_cast<float>(static_cast<std::uint32_t>(dice.engine()));
    }
    for (const Encoding encoding : lossy) {
      CAPTURE(std::string(name_of(encoding)));
      CHECK(test::broken_promise(rows, encoding).value_or("none") == "none");
    }
  });
}

TEST_CASE("no encoding hides a value that is not finite") {
  for (const Encoding encoding : lossy) {
    for (const float garbage : {std::nanf(""), infinity, -infinity}) {
      for (const std::size_t place : {0, 40, 83}) {
        CAPTURE(encoding);
        const Tensor row = normals({1, 84});
        row.floats()[place] = garbage;
        CHECK_FALSE(std::isfinite(round_trip(row, encoding).floats()[place]));
      }
    }
  }
}

TEST_CASE("scalars and empty tensors keep their shapes") {
  for (const Encoding encoding : lossy) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{0, 84}, Shape{1LL << 50, 0}}) {
      CHECK(round_trip(normals(shape), encoding).shape() == shape);
    }
  }
}

TEST_CASE("any bytes of the right size decode, and no others") {
  for (const Encoding encoding : lossy) {
    const TensorHeader header{DType::f32, {50, 70}, encoding};
    const std::string noise = encode_tensor(normals({50, 70}), none);
    const std::size_t size = encoded_size(header);
    CHECK(decode_tensor(header, noise.substr(0, size)).shape() == header.shape);
    for (const std::size_t wrong : {std::size_t{0}, size - 1, size + 1}) {
      check_fails(Fault::mistake, "bytes", [&] { decode_tensor(header, noise.substr(0, wrong)); });
    }
  }
}

TEST_CASE("impossible headers are refused") {
  check_fails(Fault::mistake, "bf16", [] { encoded_size({DType::bf16, {4}, uniform8}); });
  check_fails(Fault::mistake, "-1", [] { encoded_size({DType::f32, {2, -1}, float16}); });
  check_fails(Fault::mistake, "large",
              [] { encoded_size({DType::f32, {1LL << 60, 1}, quantile8}); });
}

TEST_CASE("encodings are known by name") {
  CHECK(parse_encoding("meanstd16") == meanstd16);
  for (const Encoding encoding : lossy) CHECK(parse_encoding(name_of(encoding)) == encoding);
  check_fails(Fault::mistake, "blockwise8", [] { parse_encoding("zip"); });
}

}  // namespace floret
