#include "kernels/device.hpp"
#include "tests/actors/test_swarm.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/outcomes.hpp"

namespace floret::test {
namespace {

/// A device on which the next so many passes run out of memory.
struct ShortOfMemory {
  ShortOfMemory() {
    for (const CacheId id : {1, 2}) device.open({{{id, {{0, 1}, 1, page_tokens}}}}, Time{});
  }

  Device::Weights weights(BlockRange) {
    if (failures-- > 0) fail(Fault::busy, "cuda:0 is out of memory");
    return {block};
  }

  /// The same step of both sessions, in one batch.
  void run(int position, std::array<Awaited, 2>& outcomes) {
    Batch batch;
    for (const CacheId id : {1, 2}) {
      batch.push_back({.blocks = {0, 1},
                       .input = random_tensor({1, width}, position),
                       .cache = id,
                       .rows = {{0, position, 1}},
                       .done = outcomes.at(id - 1).completion()});
    }
    device.run(std::move(batch));
  }

  Model model{std::make_shared<const Checkpoint>(Repository::open(fixture("llama").string(), {})),
              {}};
  std::shared_ptr<const Block> block = model.load_block(0);
  Device device{model, 2, true, std::bind_front(&ShortOfMemory::weights, this)};
  int failures = 0;
};

}  // namespace

TEST_CASE_FIXTURE(ShortOfMemory, "out of memory fails only a task that does not fit by itself") {
  std::array<std::array<Awaited, 2>, 3> outcomes;
  failures = 1;
  run(0, outcomes[0]);
  CHECK((outcomes[0][0].succeeded() && outcomes[0][1].succeeded()));
  failures = 2;
  run(1, outcomes[1]);
  CHECK(outcomes[1][0].failed(Fault::busy, "out of memory"));
  REQUIRE(outcomes[1][1].succeeded());
  run(1, outcomes[2]);
  CHECK(outcomes[2][0].values() == outcomes[1][1].values());
  for (const CacheId id : {1, 2}) device.close(id, Time{});
  CHECK(device.free_bytes() == 2 * model.page_bytes());
}

TEST_CASE("a node computes the same on any number of devices, with an adapter too") {
  const Tensor input = random_tensor({2, 150, width}, 1);
  std::vector<AdapterPart> prompts;
  prompts.reserve(depth);
  for (int block = 0; block < depth; ++block) {
    prompts.emplace_back(AdapterLayout{1, width}, random_tensor({width}, block));
  }
  const auto results_on = [&](const char* devices) {
    TestSwarm swarm;
    swarm.start("0:4", fmt::format(R"("device": "{}")", devices));
    const RemoteBlocks adapted(swarm.client(), swarm.model(), {0, depth}, RemoteAdapter(prompts));
    return Tensors{swarm.blocks().open_session({.rows = 2, .chunk_tokens = 20}).step(input),
                   swarm.blocks({1, 3}).open_session({.rows = 2}).step(input),
                   swarm.blocks().backward(input, input),
                   adapted.open_session({.rows = 2}).step(input), adapted.forward(input)};
  };
  const Tensors expected = results_on("cpu");
  for (const char* devices : {"cpu,cpu", "cpu,cpu,cpu", "cpu,cpu,cpu,cpu,cpu"}) {
    CAPTURE(std::string(devices));
    CHECK(std::ranges::equal(results_on(devices), expected, same_output));
  }
}

TEST_CASE("a session that finds no room on one device keeps none on the other") {
  TestSwarm swarm;
  const TestNode& node = swarm.start("0:4", R"("device": "cpu,cpu", "kv_cache_size": "300KiB")");
  const NodeInfo idle = swarm.info(node);
  const auto all = static_cast<int>(idle.cache_size / idle.page_bytes) / depth * page_tokens;
  const auto open = [&](SessionId id, Duration wait, int blocks = depth) {
    const Open request{id, swarm.model().digest, {0, blocks}, 1, all, wait};
    return swarm.client()->rpc().call(node.endpoint, {0, request}, 1min);
  };
  auto hog = std::make_optional(swarm.blocks({2, 4}).open_session({.reserve = all}));
  check_fails(Fault::busy, "kv_cache_size", [&] { open(1, 100ms).get().throw_if_failure(); });
  swarm.blocks({0, 2}).open_session({.reserve = all});

  auto patient = open(2, 1min);
  // While it waits for the second device, it holds the first.
  check_fails(Fault::busy, "kv_cache_size", [&] { open(3, 100ms, 2).get().throw_if_failure(); });
  CHECK(patient.wait_for(0s) == std::future_status::timeout);
  hog.reset();
  CHECK(patient.get().as<Result>() != nullptr);
}

TEST_CASE("a node offers the cache that its fullest device has room for") {
  TestSwarm swarm;
  const TestNode& node = swarm.start("0:4", R"("device": "cpu,cpu", "kv_cache_size": "1MiB")");
  const NodeInfo idle = swarm.info(node);
  const auto session = swarm.blocks({2, 4}).open_session({.reserve = 3 * page_tokens});
  wait_until([&] { return swarm.info(node).cache_free < idle.cache_size; });
  CHECK(swarm.info(node).cache_free == idle.cache_size - idle.page_bytes * 3 * depth);
}

TEST_CASE("tokens that the second device computes again do not count as reused") {
  TestSwarm swarm;
  swarm.prefix_cache = true;
  TestNode& node = swarm.start("0:4", R"("device": "cpu,cpu")");
  const Tensor prompt = random_tensor({1, 100, width}, 1);
  for (int i = 0; i < 2; ++i) swarm.blocks().open_session().step(prompt);
  CHECK(swarm.info(node).reused_tokens == 96);
  node.crash("device 1");
  InferenceSession session = swarm.blocks().open_session();
  session.step(prompt);
  CHECK(session.reused_tokens() == 0);
  CHECK(swarm.info(node).reused_tokens == 96);
}

TEST_CASE("a crash on the second device spares the sessions of the first") {
  TestSwarm swarm;
  TestNode& node = swarm.start("0:4", R"("device": "cpu,cpu")");
  const Tensor token = random_tensor({1, 1, width}, 1);
  const Tensor output = swarm.blocks().open_session().step(token);
  const Tensor gradient = swarm.blocks().backward(token, token);
  InferenceSession spared = swarm.blocks({0, 2}).open_session();
  for (const char* actor : {"device 1", "training device 1", "inference pool 1", "block 3"}) {
    CAPTURE(std::string(actor));
    node.crash(actor);
    spared.step(token);
    CHECK(same_output(swarm.blocks().open_session().step(token), output));
    CHECK(same_output(swarm.blocks().backward(token, token), gradient));
  }
  CHECK(spared.recoveries() == 0);
}

}  // namespace floret::test
