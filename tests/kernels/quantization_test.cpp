#include <algorithm>
#include <cmath>

#include "kernels/storage/mapping.hpp"
#include "kernels/storage/packed_matrix.hpp"
#include "runtime/base/files.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/private_home.hpp"

namespace floret::test {
namespace {

namespace fs = std::filesystem;

// Even steps leave an error of step / √12. Of 64 normal weights the largest is near 2.6 in size,
// and 32 span about 4.1.
const double plain_int8 = 2.65 / 127 / std::sqrt(12);
const double plain_int4 = 4.1 / 15 / std::sqrt(12);

/// The root of the squared error, over that of the squared reference.
double relative_error(const Tensor& result, const Tensor& reference) {
  REQUIRE(result.shape() == reference.shape());
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < result.floats().size(); ++i) {
    error += std::pow(result.floats()[i] - reference.floats()[i], 2);
    size += std::pow(reference.floats()[i], 2);
  }
  return std::sqrt(error / size);
}

/// [inputs, outputs], packed in two parts that meet inside a panel, and unpacked again.
Tensor round_trip(WeightType type, const Tensor& weights) {
  const auto inputs = static_cast<int>(weights.size(0));
  const auto outputs = static_cast<int>(weights.size(1));
  const std::size_t bytes = PackedMatrix::bytes_for(type, inputs, outputs);
  PackedMatrix matrix(type, inputs, outputs, reserve_memory(bytes, PageSize::normal));
  for (const auto& [first, count] : {std::pair{0, 5}, {5, outputs - 5}}) {
    const std::byte* const elements = &weights.bytes()[first * sizeof(float)];
    REQUIRE(
        matrix.pack(first, count, {elements, DType::f32, 1, static_cast<std::size_t>(outputs)}));
  }
  Tensor result(DType::f32, weights.shape());
  matrix.unpack(0, outputs, {result.floats().data(), outputs});
  return result;
}

TEST_CASE("a weight takes 8.25 or 4.5 bits") {
  CHECK(PackedMatrix::bytes_for(WeightType::int8, 576, 160) * 8 == 576 * 160 * 33 / 4);
  CHECK(PackedMatrix::bytes_for(WeightType::int4, 576, 160) * 8 == 576 * 160 * 9 / 2);
}

TEST_CASE("quantized weights lie nearer than plain rounding puts them, at any magnitude") {
  for (const float deviation : {1e-5F, 0.02F, 100.0F}) {
    CAPTURE(deviation);
    const Tensor weights = random_tensor({333, 75}, 1, deviation);
    CHECK(relative_error(round_trip(WeightType::int8, weights), weights) < plain_int8);
    CHECK(relative_error(round_trip(WeightType::int4, weights), weights) < 0.95 * plain_int4);
  }
}

TEST_CASE("groups of one sign, and of zeros, survive") {
  for (const WeightType type : {WeightType::int8, WeightType::int4}) {
    for (const float value : {-3.0F, 0.0F, 0.7F}) {
      const Tensor weights(DType::f32, {70, 6});
      std::ranges::fill(weights.floats(), value);
      CHECK(largest_difference(round_trip(type, weights), weights) < 1e-7 + std::fabs(value) / 30);
    }
  }
}

TEST_CASE_FIXTURE(PrivateHome, "quantized models stay near transformers, in both forms") {
  for (const std::string name : {"llama", "llama-bf16", "bloom", "gpt2"}) {
    for (const Kernels kernels : {Kernels::tuned, Kernels::libtorch}) {
      for (const auto& [type, error] :
           {std::pair{WeightType::int8, plain_int8}, {WeightType::int4, plain_int4}}) {
        const double bound = error * std::sqrt(30);  // So many matrices add independent errors.
        INFO(name, " ", name_of(type));
        Loaded loaded(fixture(name), {type, kernels, 2});
        CHECK(relative_error(loaded.logits(expected_ids(name)), expected(name, "logits")) < bound);
      }
    }
  }
}

/// A copy of a fixture, loaded once.
struct Cached : PrivateHome {
  Cached() {
    fs::copy(fixture("llama"), model.path());
    first = logits();
    for (const auto& entry : fs::recursive_directory_iterator(path())) {
      if (entry.is_regular_file() && entry.path().filename() != "uses") files.push_back(entry);
    }
    REQUIRE(files.size() == 4 * 4 + 2 * 2);
  }

  Tensor logits() const {
    return Loaded(model.path(), {WeightType::int4}).logits(expected_ids("llama"));
  }

  TemporaryFolder model;
  Tensor first;
  std::vector<fs::path> files;
};

TEST_CASE_FIXTURE(Cached, "a second load reads the quantized weights from the disk") {
  const fs::file_time_type long_ago = fs::last_write_time(files[0]) - std::chrono::hours(1);
  for (const fs::path& file : files) fs::last_write_time(file, long_ago);
  CHECK(same_bits(logits(), first));
  for (const fs::path& file : files) CHECK(fs::last_write_time(file) == long_ago);
}

TEST_CASE_FIXTURE(Cached, "damaged files of the cache are made again") {
  const std::string whole = read_file(files[0]);
  std::string flipped = whole;
  flipped[flipped.size() / 2] ^= 0x10;
  write_file(files[0], flipped);
  fs::resize_file(files[1], fs::file_size(files[1]) / 2);
  fs::resize_file(files[2], 0);
  CHECK(same_bits(logits(), first));
  CHECK(read_file(files[0]) == whole);
}

TEST_CASE_FIXTURE(Cached, "an edited checkpoint is quantized again") {
  std::string bytes = read_file(model.path() / "model.safetensors");
  std::fill_n(bytes.begin() + std::ssize(bytes) / 2, 4000, 0);
  write_file(model.path() / "model.safetensors", bytes);
  const Tensor edited = logits();
  CHECK_FALSE(same_bits(edited, first));
  fs::remove_all(path() / "cache");
  CHECK(same_bits(logits(), edited));
}

TEST_CASE_FIXTURE(Cached, "a cache that cannot be written stops no load") {
  fs::remove_all(path() / "cache");
  write_file(path() / "cache", "a file where the folder should be");
  CHECK(same_bits(logits(), first));
}

}  // namespace
}  // namespace floret::test
