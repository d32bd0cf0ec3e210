#include "runtime/base/units.hpp"

#include "tests/support/checks.hpp"

namespace floret::test {

using namespace std::chrono_literals;

TEST_CASE("sizes take decimal and binary units, and a bare number is bytes") {
  CHECK(parse_size("500MB") == 500'000'000);
  CHECK(parse_size("6GiB") == 6ULL << 30U);
  CHECK(parse_size("1.5 kib") == 1536);
  CHECK(parse_size("42") == 42);
}

TEST_CASE("durations take units, and a bare number is seconds") {
  CHECK(parse_duration("250ms") == 250ms);
  CHECK(parse_duration("5m") == 5min);
  CHECK(parse_duration("0.5") == 500ms);
}

TEST_CASE("what is no quantity is refused, and quoted") {
  for (const char* text : {"", "-1", "nan", "inf", "1e30", "3 parsecs", "1,5s"}) {
    check_fails(Fault::mistake, text, [&] { parse_size(text); });
    check_fails(Fault::mistake, text, [&] { parse_duration(text); });
  }
}

}  // namespace floret::test
