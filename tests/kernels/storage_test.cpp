#include <algorithm>
#include <cmath>
#include <limits>

#include <doctest/doctest.h>
#include <sys/mman.h>

#include "kernels/storage/kv_store.hpp"
#include "kernels/storage/mapping.hpp"
#include "kernels/storage/packed_matrix.hpp"
#include "kernels/storage/scratch.hpp"
#include "runtime/base/elements.hpp"

namespace floret {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Counts the finite values that differ from IEEE 754's formula, or do not round as it says.
template <class Element>
int count_wrong_values(int fraction_bits, int bias, std::uint16_t infinite) {
  const auto defined = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  };
  int wrong = 0;
  for (std::uint16_t bits = 0; bits < infinite; ++bits) {
    const auto value = static_cast<float>(defined(bits));
    const auto tie = static_cast<float>((defined(bits) + defined(bits + 1)) / 2);
    wrong += widen(Element{bits}) != value || widen(narrow<Element>(-value)) != -value ||
             narrow<Element>(std::nextafter(tie, 0.0F)).bits != bits ||
             narrow<Element>(tie).bits != bits + bits % 2 ||
             narrow<Element>(std::nextafter(tie, infinity)).bits != bits + 1;
  }
  return wrong;
}

TEST_CASE("every 16-bit value widens exactly, and its neighbourhood rounds to it") {
  CHECK(count_wrong_values<Float16>(10, 15, 0x7C00) == 0);
  CHECK(count_wrong_values<BFloat16>(7, 127, 0x7F80) == 0);
}

TEST_CASE_TEMPLATE("infinities and NaN stay what they are", Element, Float16, BFloat16) {
  CHECK(widen(narrow<Element>(infinity)) == infinity);
  CHECK(widen(narrow<Element>(-infinity)) == -infinity);
  CHECK(std::isnan(widen(narrow<Element>(std::bit_cast<float>(0x7F800001)))));
}

TEST_CASE("packing reads unaligned bytes, and reports what overflows") {
  const auto fits = [](WeightType type, float value) {
    std::array<std::byte, 5> bytes{};
    std::memcpy(&bytes[1], &value, sizeof value);
    PackedMatrix matrix(type, 1, 1, reserve_memory(4096, PageSize::normal));
    return matrix.pack(0, 1, {&bytes[1], DType::f32, 1, 1});
  };
  CHECK(fits(WeightType::f16, 65519));
  CHECK_FALSE(fits(WeightType::f16, -65520));
  CHECK(fits(WeightType::bf16, 1e38F));
  CHECK_FALSE(fits(WeightType::bf16, std::numeric_limits<float>::max()));
  for (const WeightType type : {WeightType::int8, WeightType::int4}) {
    CHECK(fits(type, -3000));
    for (const float value : {-4e4F, 3e38F, infinity, -infinity, std::nanf("")}) {
      CHECK_FALSE(fits(type, value));
    }
  }
}

TEST_CASE("a float16 cache saturates") {
  KvStore cache({DType::f16, 1, 1}, 1);
  const float key = 1e6F;
  const float value = -infinity;
  cache.write({0}, 0, 0, &key, &value);
  CHECK(widen(read_unaligned<Float16>(cache.keys(0, 0), 0)) == 65504);
  CHECK(widen(read_unaligned<Float16>(cache.values(0, 0), 0)) == -65504);
}

TEST_CASE("a page takes memory from its first use until it is released") {
  KvStore cache({DType::f16, 3, 64}, 1'000'000);
  const auto resident = [&](PageId page) {
    unsigned char state = 0;
    REQUIRE(mincore(const_cast<std::byte*>(cache.keys(page, 0)), 1, &state) == 0);
    return (state & 1U) != 0;
  };
  const std::vector<float> head(64, 1);
  CHECK_FALSE(resident(900'000));
  for (const PageId page : {900'000, 900'001}) cache.write({page}, 0, 0, head.data(), head.data());
  CHECK(resident(900'000));
  cache.release(900'000);
  CHECK_FALSE(resident(900'000));
  CHECK(resident(900'001));
}

TEST_CASE("scratch keeps earlier rows as it grows, and is reused after a reset") {
  Scratch scratch;
  const Rows early = scratch.take(1, 1);
  early[0][0] = 7;
  const Rows large = scratch.take(4096, 4096);
  CHECK(early[0][0] == 7);
  scratch.reset();
  CHECK(scratch.take(4096, 4096).data == large.data);
}

}  // namespace
}  // namespace floret
