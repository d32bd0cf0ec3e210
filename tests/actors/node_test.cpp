#include <atomic>
#include <cmath>

#include "runtime/base/version.hpp"
#include "runtime/discovery/directory.hpp"
#include "tests/actors/test_swarm.hpp"

namespace floret::test {
namespace {

Message backward_request(TestSwarm& swarm, int tokens) {
  const Tensor tensor = random_tensor({tokens, width}, 1);
  return {0, Backward{{swarm.model().digest, {0, depth}, {tokens}}}, {tensor, tensor}};
}

/// Many requests that each fill a batch, and how many of them have been answered.
struct Backlog {
  static constexpr int size = 60;

  Backlog(TestSwarm& swarm, const TestNode& node) {
    const Message request = backward_request(swarm, 384);
    for (int i = 0; i < size; ++i) {
      ids.push_back(swarm.client()->rpc().call(
          node.endpoint, request, 5min,
          [counts = counts](const Message& reply) { ++counts->at(reply.as<Failure>() ? 1 : 0); }));
    }
    wait_until([&] { return swarm.info(node).sessions + succeeded() >= size; });
  }

  int succeeded() const { return counts->at(0); }
  int failed() const { return counts->at(1); }

  std::vector<RequestId> ids;
  std::shared_ptr<std::array<std::atomic<int>, 2>> counts =
      std::make_shared<std::array<std::atomic<int>, 2>>();
};

}  // namespace

TEST_CASE("two node actors in one process compute what one does alone") {
  const Tensor input = random_tensor({2, 9, width}, 1);
  TestSwarm whole;
  whole.start("0:4");
  TestSwarm halves;
  halves.start("0:2");
  halves.start("2:4");
  InferenceSession session = halves.blocks().open_session({.rows = 2});
  CHECK(session.route().size() == 2);
  CHECK(same_output(session.step(input), whole.blocks().forward(input)));
}

TEST_CASE("info gives the model, the blocks, the schema, the cache and the version") {
  TestSwarm swarm;
  const TestNode& node = swarm.start("1:3", R"("kv_cache_size": "1MiB", "max_batch_size": 99)");
  const NodeInfo info = swarm.info(node);
  CHECK(swarm.model().num_blocks == depth);
  CHECK(info.record.blocks == BlockRange{1, 3});
  CHECK(info.record.version == std::string(release_version()));
  CHECK(info.hidden.shape == Shape{-1, width});
  CHECK(info.max_batch_size == 99);
  // Keys and values, of 2 heads of 14 floats, for a page's tokens.
  CHECK(info.page_bytes >= sizeof(float) * 2 * 2 * 14 * page_tokens);
  CHECK(info.cache_size == (1U << 20U) / info.page_bytes * info.page_bytes);
  {
    const auto session = swarm.blocks({1, 3}).open_session({.rows = 3, .reserve = page_tokens + 1});
    wait_until(
        [&] { return swarm.info(node).cache_free == info.cache_size - 12 * info.page_bytes; });
  }
  wait_until([&] { return swarm.info(node).cache_free == info.cache_size; });
}

TEST_CASE("a prefix is reused within its scope alone, and a rewind into it does no harm") {
  TestSwarm swarm;
  swarm.prefix_cache = true;
  const TestNode& node = swarm.start("0:4");
  const Tensor prompt = random_tensor({1, 100, width}, 1);
  const Tensor token = random_tensor({1, 1, width}, 2);
  const Tensor expected = swarm.blocks().forward(prompt);
  std::vector<Tensor> after_rewinds;
  const auto reused_after = [&](const std::string& scope) {
    InferenceSession session = swarm.blocks().open_session({.scope = scope});
    CHECK(same_output(session.step(prompt), expected));
    session.rewind(40);
    session.step(token);
    // This reads what the prompt has left in the pages.
    session.rewind(0);
    session.step(prompt);
    after_rewinds.push_back(session.step(token));
    CHECK(same_output(after_rewinds.back(), after_rewinds.front()));
    return swarm.info(node).reused_tokens;
  };
  CHECK(reused_after("one key") == 96);
  CHECK(reused_after("another key") == 2 * 96);
  CHECK(reused_after("one key") == 4 * 96);
  const std::vector parts{prompt.reshape({100, width}), token.reshape({1, width})};
  const Tensor whole = swarm.blocks().forward(Tensor::concatenate(parts).reshape({1, 101, width}));
  CHECK(same_output(whole.reshape({101, width}).slice(100, 101), after_rewinds.back()));
}

TEST_CASE("a prompt that is sliced around another session's steps comes out the same") {
  TestSwarm swarm;
  swarm.start("0:2");
  swarm.start("2:4");
  const Tensor prompt = random_tensor({2, 200, width}, 1);
  const Tensor text = random_tensor({200, width}, 2);
  InferenceSession decoder = swarm.blocks().open_session();
  InferenceSession prompter = swarm.blocks().open_session({.rows = 2});
  std::vector<Tensor> decoded;
  std::future<Tensor> prompted;
  for (int token = 0; token < text.size(0); ++token) {
    if (token == 5)
      prompted = std::async(std::launch::async, [&] { return prompter.step(prompt); });
    decoded.push_back(decoder.step(std::array{1}, text.slice(token, token + 1)));
  }
  CHECK(same_output(prompted.get(), swarm.blocks().forward(prompt)));
  CHECK(same_output(Tensor::concatenate(decoded),
                    swarm.blocks().forward(text.reshape({1, 200, width}))));
}

TEST_CASE("an urgent step overtakes a backlog of training work, and cancelled work is not run") {
  TestSwarm swarm;
  const TestNode& node = swarm.start("0:4", R"("max_batch_size": 384)");
  InferenceSession session = swarm.blocks().open_session();
  const Backlog backlog(swarm, node);

  const int before = backlog.succeeded();
  session.step(random_tensor({1, 1, width}, 2));
  const int left = Backlog::size - backlog.succeeded();
  CHECK(left > (Backlog::size - before) / 2);

  for (const RequestId id : backlog.ids) swarm.client()->rpc().cancel(node.endpoint, id);
  wait_until([&] { return backlog.succeeded() + backlog.failed() == Backlog::size; });
  CHECK(backlog.failed() > left / 2);
}

TEST_CASE("a task above max_batch_size is refused by name, and a session splits its prompt") {
  TestSwarm swarm;
  swarm.start("0:4", R"("max_batch_size": 16)");
  const Tensor input = random_tensor({1, 40, width}, 1);
  check_fails(Fault::mistake, "max_batch_size (16)", [&] { swarm.blocks().forward(input); });
  const Tensor output = swarm.blocks().open_session().step(input);
  const Tensor start = input.reshape({40, width}).slice(0, 16).reshape({1, 16, width});
  CHECK(same_output(output.reshape({40, width}).slice(0, 16), swarm.blocks().forward(start)));
}

TEST_CASE("forward and backward over a 16-bit wire are rounded, and stay close") {
  const Tensor input = random_tensor({2, 9, width}, 1);
  TestSwarm plain;
  plain.start("0:4");
  TestSwarm rounding;
  rounding.options.compression = Encoding::float16;
  rounding.start("0:2", R"("compression": "float16")");
  rounding.start("2:4", R"("compression": "float16")");
  const auto check_close = [](const Tensor& actual, const Tensor& expected) {
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < expected.floats().size(); ++i) {
      error += std::abs(actual.floats()[i] - expected.floats()[i]);
      size += std::abs(expected.floats()[i]);
    }
    CHECK(error > 0);
    CHECK(error < 0.01 * size);
  };
  check_close(rounding.blocks().forward(input), plain.blocks().forward(input));
  check_close(rounding.blocks().backward(input, input), plain.blocks().backward(input, input));
}

TEST_CASE("a session that does not fit waits for room, or is told that the node is busy") {
  TestSwarm swarm;
  const TestNode& node = swarm.start("0:4", R"("kv_cache_size": "300KiB")");
  const int all =
      static_cast<int>(swarm.info(node).cache_size / swarm.info(node).page_bytes) / depth;
  auto hog = std::make_optional(swarm.blocks().open_session({.reserve = all * page_tokens}));
  const auto open = [&](SessionId id, Duration wait) {
    const Open request{id, swarm.model().digest, {0, depth}, 1, page_tokens, wait};
    return swarm.client()->rpc().call(node.endpoint, {0, request}, 1min);
  };
  auto patient = open(1, 1min);
  check_fails(Fault::busy, "kv_cache_size", [&] { open(2, 100ms).get().throw_if_failure(); });
  CHECK(patient.wait_for(0s) == std::future_status::timeout);
  hog.reset();
  CHECK(patient.get().as<Result>() != nullptr);
}

TEST_CASE("an actor that crashes is restarted, and its callers get an answer") {
  TestSwarm swarm;
  TestNode& node = swarm.start("0:4", R"("max_batch_size": 384)");
  const Tensor token = random_tensor({1, 1, width}, 1);
  const Tensor large = random_tensor({1, 300, width}, 2);
  const Tensor expected = swarm.blocks().forward(large);
  InferenceSession calm = swarm.blocks().open_session();
  calm.step(token);
  const Tensor second = calm.step(token);

  for (const char* actor :
       {"device", "training device", "inference pool", "handler", "sender", "announcer", "loader",
        "lookout", "block 1", "block 0/forward 0", "block 3/backward 3"}) {
    CAPTURE(std::string(actor));
    InferenceSession session = swarm.blocks().open_session();
    session.step(token);
    std::vector<std::future<Message>> replies(4);
    for (auto& reply : replies) {
      reply = swarm.client()->rpc().call(node.endpoint, backward_request(swarm, 384), 1h);
    }
    swarm.info(node);
    node.crash(actor);
    for (auto& reply : replies) CHECK(reply.wait_for(1min) == std::future_status::ready);
    CHECK(same_output(session.step(token), second));
    CHECK(same_output(swarm.blocks().forward(large), expected));
    const std::string_view path = actor;
    const auto crash = fmt::format("the {} actor crashed", path.substr(path.find('/') + 1));
    wait_until([&] { return swarm.info(node).last_error.starts_with(crash); });
  }
}

TEST_CASE("an adapter goes round a node that has no room for it, if there is a way round") {
  TestSwarm swarm;
  swarm.start("0:4", R"("adapter_cache_size": 0)");
  const AdapterPart prompt({1, width}, random_tensor({width}, 1));
  const RemoteBlocks adapted(swarm.client(), swarm.model(), {0, depth},
                             RemoteAdapter(std::vector(depth, prompt)));
  const Tensor input = random_tensor({1, 3, width}, 2);
  check_fails(Fault::mistake, "adapter_cache_size", [&] { adapted.forward(input); });
  swarm.start("0:4");
  wait_until([&] { return swarm.client()->survey().size() == 2; });
  const Tensor output = adapted.open_session().step(input);
  for (int call = 0; call < 10; ++call) CHECK(same_output(adapted.forward(input), output));
}

TEST_CASE("an expert keeps what it has learnt when its actors crash") {
  TestSwarm swarm;
  TestNode& node = swarm.start("0:4", R"("expert_uids": "e.1", "hidden_dim": 8)");
  const ExpertForward forward{ExpertUid::parse("e.1")};
  const Tensor rows = random_tensor({3, 8}, 1);
  const auto output = [&] {
    Message reply;
    wait_until([&] {
      reply = swarm.client()->rpc().call(node.endpoint, {0, forward, {rows}}, 1min).get();
      return reply.as<Result>() != nullptr;
    });
    return reply.tensors.at(0);
  };
  const Tensor fresh = output();
  swarm.call(node, {0, ExpertBackward{forward}, {rows, rows}}).throw_if_failure();
  const Tensor trained = output();
  CHECK_FALSE(same_bits(trained, fresh));
  for (const char* actor : {"expert e.1", "expert e.1/forward e.1", "training device", "loader"}) {
    CAPTURE(std::string(actor));
    node.crash(actor);
    CHECK(same_bits(output(), trained));
  }
}

TEST_CASE("blocks are found by uid, and one that nobody serves is absent") {
  TestSwarm swarm;
  swarm.start("0:2", R"("update_period": "1s", "expiration": "5s")");
  swarm.start("3:4", R"("update_period": "1s", "expiration": "10m")");
  const std::string digest = swarm.model().digest;
  const std::vector uids{block_uid(digest, 1), block_uid(digest, 2), block_uid(digest, 3),
                         block_uid("other", 1)};
  const auto present = [](const auto& blocks) {
    std::vector<int> indices;
    indices.reserve(blocks.size());
    for (const auto& block : blocks) indices.push_back(block ? block->blocks().begin : -1);
    return indices;
  };
  CHECK(present(find_blocks(swarm.client(), uids)) == std::vector{1, -1, 3, -1});
  CHECK(present(find_blocks_async(swarm.client(), uids, 1min).get()) == std::vector{-1, -1, 3, -1});
}

TEST_CASE("a node announces that it is online, then leaving, and then its record expires") {
  TestSwarm swarm;
  const TestNode& keeper = swarm.start("0:2");
  TestNode& leaver = swarm.start("2:4", R"("update_period": "500ms", "expiration": "4s")");
  Dht dht(swarm.membership().key, {}, std::nullopt);
  dht.meet(keeper.endpoint.address);
  const auto state = [&]() -> std::optional<NodeState> {
    for (const NodeRecord& record : read_records(dht)) {
      if (record.endpoint == leaver.endpoint) return record.state;
    }
    return std::nullopt;
  };
  wait_until([&] { return state() == NodeState::online; });
  leaver.drain();
  wait_until([&] { return state() == NodeState::leaving; });
  wait_until([&] { return !state(); });
}

TEST_CASE("nodes start and stop again and again in one actor system") {
  TestSwarm swarm;
  for (int round = 0; round < 25; ++round) {
    TestNode& started = swarm.start("0:4");
    CHECK(swarm.info(started).record.state == NodeState::online);
    if (round > 0) started.stop();
  }
}

}  // namespace floret::test
