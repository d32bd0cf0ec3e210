#include "runtime/discovery/dht.hpp"

#include <atomic>
#include <future>

#include <doctest/doctest.h>

#include "runtime/discovery/expert_listings.hpp"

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

  Dht& dht() { return dht_; }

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

TEST_CASE("a node stores 65,536 keys for the DHT, and no further one" *
          doctest::test_suite("long")) {
  const SwarmKey key(random_key());
  const Dht node(key, random_key(), Address::loopback(0));
  Member reader(key, node);
  // A member remembers each key that it has put, which slows it down.
  for (int next = 0; next < 65'536;) {
    Member greedy(key, node);
    for (int i = 0; i < 1024; ++i) greedy.put(std::to_string(next++), "x");
  }
  Member(key, node).put("further", "x");
  CHECK(reader.bytes_under("0") == 1);
  CHECK(reader.bytes_under("65535") == 1);
  CHECK(reader.bytes_under("further") == 0);
}

TEST_CASE("beyond 32 searches at once, a further one ends at once") {
  std::atomic<int> ended = 0;
  const SwarmKey key(random_key());
  auto node = std::make_unique<Dht>(key, random_key(), Address::loopback(0));
  Member member(key, *node);
  node.reset();  // Searches wait for the dead.
  const auto search = [&](int number) {
    member.dht().get(std::to_string(number), [](std::string_view) {}, [&] { ++ended; });
  };
  for (int i = 0; i < 32; ++i) search(i);
  CHECK(ended == 0);
  search(32);
  CHECK(ended == 1);
}

TEST_CASE("a listing of experts is published up to 60,000 bytes") {
  const SwarmKey key(random_key());
  const Dht node(key, random_key(), Address::loopback(0));
  Member member(key, node);
  const auto bytes_published = [&](const std::string& name, const Listing& listing) {
    std::set<ExpertUid> uids;
    for (const int coordinate : listing.experts) uids.insert({name, {coordinate}});
    std::promise<void> done;
    ExpertAnnouncements({1}, uids, 4s, 10min).publish_all(member.dht(), [&] { done.set_value(); });
    done.get_future().wait();
    return member.bytes_under("floret/experts/" + to_string(UidPrefix{name}));
  };
  NodeListing listing{.node = {1}, .edition = 1};
  std::set<int>& experts = listing.listing.experts;
  while (experts.size() < 14'900 || write_listing(listing).size() <= 60'000) {
    experts.insert(static_cast<int>(experts.size()));
  }
  CHECK(bytes_published("over", listing.listing) == 0);
  experts.erase(0);
  CHECK(bytes_published("within", listing.listing) == 60'000);
}

}  // namespace
}  // namespace floret::test
