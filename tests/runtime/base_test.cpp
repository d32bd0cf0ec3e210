#include <nlohmann/json.hpp>

#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/model/block_range.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/outcomes.hpp"

namespace floret::test {
namespace {

TEST_CASE("a range of blocks is half-open and never empty") {
  CHECK(BlockRange::parse("3:10") == BlockRange{3, 10});
  for (const char* text : {"", "3", "3:", ":3", "3:3", "4:3", "-1:3", "0-3", "0:99999999999"}) {
    check_fails(Fault::mistake, text, [&] { BlockRange::parse(text); });
  }
}

TEST_CASE("gaps are found among ranges that nest, overlap or lie outside") {
  CHECK(to_string(uncovered({2, 20}, {{9, 12}, {0, 3}, {5, 10}, {6, 7}, {14, 14}, {25, 30}})) ==
        "3:5, 12:20");
  CHECK(uncovered({2, 4}, {{0, 9}}).empty());
}

TEST_CASE("a tensor's slices share its elements, and a clone does not") {
  const Tensor whole = column({1, 2, 3});
  const Tensor copy = whole.clone();
  whole.slice(1, 3).floats()[0] = 9;
  CHECK(values_of(Tensor::concatenate(std::vector{whole, whole.slice(3, 3), copy})) ==
        Values{1, 9, 3, 1, 2, 3});
}

TEST_CASE("shapes that make no sense are refused") {
  const Tensor tensor = column({1, 2});
  check_fails(Fault::mistake, "[-1]", [] { return Tensor(DType::f32, {-1}); });
  check_fails(Fault::mistake, "shape", [] { return Tensor(DType::f32, {1LL << 31, 1LL << 31}); });
  check_fails(Fault::mistake, "1:3", [&] { tensor.slice(1, 3); });
  check_fails(Fault::mistake, "[3]", [&] { tensor.reshape({3}); });
  check_fails(Fault::mistake, "cannot join",
              [&] { Tensor::concatenate(std::vector{tensor, tensor.reshape({1, 2})}); });
}

TEST_CASE("text from a peer is made safe to print") {
  CHECK(printable("é\x1B[2J\n\xFF", 80) == "é?[2J??");
  CHECK(printable("abcdef", 3) == "abc");
}

TEST_CASE("JSON's depth is bounded, but brackets in a string do not count") {
  const std::string brackets(100, '[');
  const auto nested = [](std::size_t depth) {
    return parse_json(std::string(depth, '[') + std::string(depth, ']'), "the body");
  };
  CHECK(nested(64).size() == 1);
  check_fails(Fault::mistake, "the body nests more than 64", [&] { nested(65); });
  CHECK(parse_json(R"("\")" + brackets + '"', "the body").get<std::string>() == '"' + brackets);
}

}  // namespace
}  // namespace floret::test
