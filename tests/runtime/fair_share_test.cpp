#include "runtime/base/fair_share.hpp"

#include <algorithm>
#include <vector>

#include <doctest/doctest.h>

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using enum FairShare::Verdict;

constexpr Time start{1h};

}  // namespace

TEST_CASE("fair share: a lone client has every place, however often it is refused") {
  FairShare share(3);
  for (int place = 0; place < 3; ++place) CHECK(share.take({"ann"}, start) == granted);
  CHECK(share.take({"ann"}, start) == full);
  share.give_back("ann", 1);
  CHECK(share.take({"ann"}, start) == granted);
  CHECK_FALSE(share.is_idle());
  share.give_back("ann", 3);
  CHECK(share.is_idle());
}

TEST_CASE("fair share: a freed place is kept for the refused client that would hold least") {
  FairShare share(4);
  REQUIRE(share.take({"greedy", 3}, start) == granted);
  REQUIRE(share.take({"busy"}, start) == granted);
  for (const char* client : {"greedy", "modest", "busy", "late"}) {
    CHECK(share.ask({client}, start) == full);
  }
  share.give_back("greedy", 1);
  CHECK(share.ask({"modest"}, start) == granted);  // Its body is still to come.
  for (const char* client : {"greedy", "busy", "late"}) {
    CHECK(share.take({client}, start) == kept_for_another);
  }
  CHECK(share.take({"modest"}, start) == granted);
  share.give_back("modest", 1);
  CHECK(share.take({"greedy"}, start) == granted);
}

TEST_CASE("fair share: a client that does not come back keeps one place, and not for long") {
  FairShare share(3);
  REQUIRE(share.take({"greedy", 3}, start) == granted);
  for (const char* client : {"gone", "also gone"}) REQUIRE(share.take({client}, start) == full);
  share.give_back("greedy", 3);
  CHECK(share.take({"greedy", 2}, start) == granted);
  CHECK(share.take({"greedy"}, start + FairShare::patience - 1ms) == kept_for_another);
  CHECK(share.take({"greedy"}, start + FairShare::patience) == granted);
}

TEST_CASE("fair share: asking again keeps a client next in line") {
  FairShare share(1);
  REQUIRE(share.take({"greedy"}, start) == granted);
  REQUIRE(share.take({"modest"}, start) == full);
  REQUIRE(share.take({"modest"}, start + FairShare::patience / 2) == full);
  share.give_back("greedy", 1);
  CHECK(share.take({"greedy"}, start + FairShare::patience) == kept_for_another);
}

TEST_CASE("fair share: places gather for a request that takes one and then finds it needs more") {
  FairShare share(8);
  REQUIRE(share.take({"greedy", 8}, start) == granted);
  const auto try_for_three = [&] {
    if (share.take({"modest"}, start) != granted) return false;
    if (share.take({"modest", 3, 1}, start) == granted) return true;
    share.give_back("modest", 1);
    return false;
  };
  for (int freed = 0; freed < 3; ++freed) {
    CHECK_FALSE(try_for_three());
    share.give_back("greedy", 1);
    CHECK(share.take({"greedy"}, start) == kept_for_another);
  }
  CHECK(try_for_three());
}

TEST_CASE("fair share: asking for everything holds back nobody who asks for less") {
  FairShare share(4);
  REQUIRE(share.take({"modest"}, start) == granted);
  REQUIRE(share.take({"greedy", 4}, start) == full);
  CHECK(share.take({"modest"}, start) == granted);
}

TEST_CASE("fair share: clients that all want more come to hold the same") {
  FairShare share(12);
  std::vector<std::string> under_way(12, "a");
  REQUIRE(share.take({"a", 12}, start) == granted);
  for (int round = 0; round < 100; ++round) {
    share.give_back(under_way.front(), 1);
    under_way.erase(under_way.begin());
    for (const char* client : {"a", "b", "c", "a", "b", "c"}) {
      if (share.take({client}, start) == granted) under_way.emplace_back(client);
    }
    REQUIRE(under_way.size() == 12);
  }
  for (const char* client : {"a", "b", "c"}) {
    CHECK(std::abs(std::ranges::count(under_way, client) - 4) <= 1);
  }
}

}  // namespace floret::test
