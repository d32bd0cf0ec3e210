#include "runtime/discovery/dht.hpp"

#include <future>

#include <doctest/doctest.h>

namespace floret::test {
namespace {

using namespace std::chrono_literals;

/// A client of one node.
class Member {
public:
  Member(const SwarmKey& key, const Dht& node) : dht_(key, {}, std::nullopt) {
    for (const Time deadline = Clock::now() + 1min; !dht_.heard_since(Time{});) {
      REQUIRE(Clock::now() < deadline);
      dht_.meet(Address::loopback(node.port()));
      bytes_under("nothing");
    }
  }

  void put(const std::string& key, const std::string& value) {
    std::promise<void> done;
    dht_.put(key, value, 10min, [&] { done.set_value(); });
    done.get_future().wait();
  }

  std::size_t bytes_under(const std::string& key) {
    std::promise<void> done;
    std::size_t bytes = 0;
    dht_.get(
        key, [&](std::string_view value) { bytes += value.size(); }, [&] { done.set_value(); });
    done.get_future().wait();
    return bytes;
  }

private:
  Dht dht_;
};

TEST_CASE("a node stores only so much for the DHT, and a full one still takes the newest") {
  constexpr int values = 700;
  const std::string large(60'000, 'x');
  const SwarmKey key(random_key());
  const Dht node(key, random_key(), Address::loopback(0));
  Member greedy(key, node);
  for (int i = 0; i < values; ++i) greedy.put(std::to_string(i), large);

  Member reader(key, node);
  std::size_t stored = 0;
  for (int i = 0; i < values; ++i) stored += reader.bytes_under(std::to_string(i));
  CHECK(stored > 24U << 20U);
  CHECK(stored <= 32U << 20U);
  CHECK(reader.bytes_under(std::to_string(values - 1)) == large.size());
}

}  // namespace
}  // namespace floret::test
