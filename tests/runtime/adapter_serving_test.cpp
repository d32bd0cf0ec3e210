#include <limits>

#include "runtime/adapter/adapter_key.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/served_peer.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t unit = 100'000;

AdapterShelf::Label label(std::uint8_t owner, int block, std::uint8_t key) {
  return {{owner}, block, {key}};
}

struct Shelf {
  void put(std::uint8_t owner, int block, std::uint8_t key, std::uint64_t lineage) {
    shelf.put(label(owner, block, key), lineage, stand_in_part(1, unit));
  }
  bool has(std::uint8_t owner, int block, std::uint8_t key) {
    return shelf.find(label(owner, block, key)).has_value();
  }

  AdapterShelf shelf{4 * unit};
};

TEST_CASE_FIXTURE(Shelf, "a part is found only by its owner, for its block") {
  put(1, 0, 7, 1);
  CHECK((has(1, 0, 7) && !has(2, 0, 7) && !has(1, 1, 7) && !has(1, 0, 8)));
}

TEST_CASE_FIXTURE(Shelf, "a new version replaces the last of its lineage") {
  put(1, 0, 7, 1);
  put(1, 0, 8, 1);
  CHECK((!has(1, 0, 7) && has(1, 0, 8)));
}

TEST_CASE_FIXTURE(Shelf, "a peer at its quota loses its own least recently used part") {
  put(2, 0, 1, 1);
  put(1, 0, 2, 2);
  put(1, 0, 3, 3);
  CHECK(has(1, 0, 2));
  put(1, 0, 4, 4);
  CHECK((has(2, 0, 1) && has(1, 0, 2) && !has(1, 0, 3) && has(1, 0, 4)));
}

TEST_CASE_FIXTURE(Shelf, "a full shelf loses the oldest part that is not in use") {
  for (std::uint8_t owner = 1; owner <= 4; ++owner) put(owner, 0, 7, 1);
  std::vector held{shelf.find(label(1, 0, 7))};
  for (std::uint8_t owner = 2; owner <= 4; ++owner) CHECK(has(owner, 0, 7));
  put(5, 0, 7, 1);
  CHECK((has(1, 0, 7) && !has(2, 0, 7)));
  for (std::uint8_t owner = 3; owner <= 5; ++owner) held.push_back(shelf.find(label(owner, 0, 7)));
  check_fails(Fault::busy, "in use", [&] { put(6, 0, 7, 1); });
}

TEST_CASE_FIXTURE(Shelf,
                  "an adapter whose parts could never fit together is the caller's mistake") {
  put(1, 0, 1, 1);
  put(1, 1, 2, 1);
  check_fails(Fault::mistake, "adapter_cache_size", [&] { put(1, 2, 3, 1); });
  CHECK((has(1, 0, 1) && has(1, 1, 2)));
}

TEST_CASE("kept inputs come back only for the same peer, pass and input, and only once") {
  ActivationCache cache(1000);
  const Forward pass{"digest", {0, 2}, {1}};
  cache.offer({1}, pass, {hidden(1, 5), hidden(1, 6)}, {});
  CHECK(cache.take({2}, pass, hidden(1, 5)).size() == 1);
  CHECK(cache.take({1}, pass, hidden(1, 4)).size() == 1);
  CHECK(cache.take({1}, {"digest", {0, 3}, {1}}, hidden(1, 5)).size() == 1);
  CHECK(cache.take({1}, {"digest", {0, 2}, {1}, {"other"}}, hidden(1, 5)).size() == 1);
  CHECK(values_of(cache.take({1}, pass, hidden(1, 5)).at(1)) == Values{6, 6});
  CHECK(cache.bytes() == 0);
}

TEST_CASE("a full activation cache keeps what is recent, and everything expires") {
  ActivationCache cache(16);
  const Forward pass{"digest", {0, 2}, {1}};
  const auto offer = [&](float value, Duration at) {
    cache.offer({1}, pass, {hidden(1, value), hidden(1)}, Time{at});
  };
  offer(1, 0s);
  offer(2, 1s);
  CHECK(cache.take({1}, pass, hidden(1, 2)).size() == 1);
  offer(3, 2min);
  CHECK(cache.take({1}, pass, hidden(1, 1)).size() == 1);
  CHECK(cache.bytes() == 16);
  cache.expire(Time{1h});
  CHECK(cache.bytes() == 0);
}

/// Its adapter has a prompt for blocks 2 and 4, and nothing for block 3.
struct AdaptedPeer : ServedPeer {
  static AdapterPart prompt(int length) { return AdapterPart({length, 2}); }

  void put(int block, const AdapterPart& part) const {
    send(PutAdapter{"digest", block, part.layout()}, {part.values()});
  }
  void put_all() {
    put(2, prompt(1));
    put(4, prompt(3));
    host.replies.clear();
  }

  AdapterChoice choice{.keys = {key_of(2, prompt(1)), {}, key_of(4, prompt(3))}};
  Forward pass{"digest", {2, 5}, {1}, choice};
};

TEST_CASE_FIXTURE(AdaptedPeer,
                  "a node says which parts it lacks, and works only once it has them") {
  put(2, prompt(1));
  reply<Result>();
  send(FindAdapter{{2, 5}, choice});
  CHECK(reply<AdapterGaps>().blocks == std::vector{4});
  send(pass, {hidden(1)});
  check_refused(Fault::busy, "block 4");
  put_all();
  send(pass, {hidden(1)});
  std::vector<bool> adapted;
  for (const Task& task : run_all()) adapted.push_back(task.adapters.at(0) != nullptr);
  CHECK(adapted == std::vector{true, false, true});
}

TEST_CASE_FIXTURE(AdaptedPeer,
                  "backward returns the parts' gradients in the order of their blocks") {
  put_all();
  send(Backward{pass}, {hidden(1), hidden(1)});
  while (!host.tasks.empty()) {
    std::ranges::fill(next_task().adapter_gradient.floats(), next_task().blocks.begin);
    run_task();
  }
  reply<Result>();
  CHECK(values_of(last_reply.tensors.at(1)) == Values{2, 2, 4, 4, 4, 4, 4, 4});
}

TEST_CASE_FIXTURE(AdaptedPeer, "a malformed adapter is refused") {
  const auto check = [&](Body body, std::vector<Tensor> tensors, const char* naming) {
    send(std::move(body), std::move(tensors));
    check_refused(Fault::mistake, naming);
  };
  const Tensor two = Tensor::zeros({2});
  const Tensor infinite = column({1, std::numeric_limits<float>::infinity()}).reshape({2});
  check(PutAdapter{"digest", 2, {1, 2}}, {}, "one tensor");
  check(PutAdapter{"digest", 2, {2, 2}}, {two}, "[4]");
  check(PutAdapter{"digest", 2, {-1, -2}}, {two}, "[-1, -2]");
  check(PutAdapter{"digest", 2, {0, 0, {{"layer", 1, 1, 0}}}}, {two}, "rank");
  check(PutAdapter{"digest", 2, {1, 2}}, {infinite}, "not finite");
  check(PutAdapter{"digest", std::numeric_limits<int>::max(), {1, 2}}, {two}, "no block");
  check(Forward{"digest", {2, 4}, {1}, choice}, {hidden(1)}, "3 keys for 2 blocks");
  check(FindAdapter{{2, 5}, {"preloaded", choice.keys}}, {}, "one adapter");
}

TEST_CASE("a part's key covers its block, its layout and its values") {
  const AdapterPart part({0, 2, {{"layer", 2, 2, 1, 1}}});
  const AdapterPart rescaled({0, 2, {{"layer", 2, 2, 1, 2}}});
  const AdapterPart changed(part.layout());
  changed.up(0).floats()[1] = 1;
  CHECK(key_of(0, part) == key_of(0, AdapterPart(part.layout())));
  for (const Key& other : {key_of(1, part), key_of(0, rescaled), key_of(0, changed)}) {
    CHECK(other != key_of(0, part));
  }
}

}  // namespace
}  // namespace floret::test
