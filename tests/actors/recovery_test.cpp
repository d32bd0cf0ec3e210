#include <algorithm>
#include <cmath>

#include "tests/actors/faulty_node.hpp"

namespace floret::test {
namespace {

std::optional<Tensor> not_finite(const Tensor& input) {
  Tensor output = input.clone();
  output.floats().back() = NAN;
  return output;
}

std::optional<Tensor> misshapen(const Tensor&) { return random_tensor({1, 5}, 1); }

std::optional<Tensor> out_of_memory(const Tensor&) { fail(Fault::busy, "cuda:0 is out of memory"); }

/// Steps, rewinds and reorders three rows at random. Beside the session it keeps each row's
/// inputs, so that a stateless forward pass can say what each step must give.
class Exercise {
public:
  static constexpr int rows = 3;

  explicit Exercise(RemoteBlocks blocks)
      : blocks_(std::move(blocks)), session(blocks_.open_session({rows, 1, 8})) {}

  void shuffle() {
    const int row = draw(rows);
    if (draw(2) == 0) {
      inputs_[row].resize(draw(static_cast<int>(inputs_[row].size()) + 1));
      session.rewind(row, static_cast<int>(inputs_[row].size()));
    }
    for (int times = draw(3); times > 0; --times) {
      const std::vector sources{draw(rows), draw(rows), draw(rows)};
      inputs_ = {inputs_[sources[0]], inputs_[sources[1]], inputs_[sources[2]]};
      session.reorder(sources);
    }
  }

  void step_and_check() {
    const std::vector counts{1 + draw(20), draw(3), draw(12)};
    const Tensor input = random_tensor({counts[0] + counts[1] + counts[2], width}, random_());
    const Tensor output = session.step(counts, input);
    int offset = 0;
    for (int row = 0; row < rows; offset += counts[row++]) {
      if (counts[row] == 0) continue;
      for (int i = offset; i < offset + counts[row]; ++i)
        inputs_[row].push_back(input.slice(i, i + 1));
      const auto length = std::ssize(inputs_[row]);
      const Tensor expected =
          blocks_.forward(Tensor::concatenate(inputs_[row]).reshape({1, length, width}));
      CHECK(same_output(output.slice(offset, offset + counts[row]),
                        expected.reshape({length, width}).slice(length - counts[row], length)));
    }
  }

private:
  int draw(int below) { return static_cast<int>(random_() % below); }

  RemoteBlocks blocks_;
  std::mt19937 random_{7};
  std::array<std::vector<Tensor>, rows> inputs_;

public:
  InferenceSession session;
};

}  // namespace

TEST_CASE("rewinds and reorders give what a fresh pass over each row gives") {
  TestSwarm swarm;
  swarm.start("0:3");
  swarm.start("3:4");
  Exercise exercise(swarm.blocks());
  for (int round = 0; round < 25; ++round) {
    exercise.shuffle();
    exercise.step_and_check();
  }
  CHECK(exercise.session.recoveries() == 0);
}

TEST_CASE("rewinds and reorders hold across devices, also when one of them crashes") {
  TestSwarm swarm;
  swarm.prefix_cache = true;
  TestNode& node = swarm.start("0:4", R"("device": "cpu,cpu,cpu")");
  Exercise exercise(swarm.blocks());
  int recoveries = 0;
  for (const char* actor : {"device", "device 1", "device 2"}) {
    for (int round = 0; round < 8; ++round) {
      exercise.shuffle();
      exercise.step_and_check();
    }
    CHECK(exercise.session.recoveries() == recoveries);
    exercise.shuffle();
    node.crash(actor);
    exercise.step_and_check();
    CHECK(exercise.session.recoveries() > recoveries);
    recoveries = exercise.session.recoveries();
  }
  CHECK(exercise.session.is_exact() == nodes_are_exact());
}

TEST_CASE("a node that is lost around a rewind or a reorder changes no bit") {
  TestSwarm swarm;
  swarm.start("0:2");
  swarm.start("2:4");
  Exercise exercise(swarm.blocks());
  for (int round = 0; round < 8; ++round) {
    exercise.step_and_check();
    exercise.shuffle();
    const std::vector<Leg> route = exercise.session.route();
    const Leg& victim = route[round % route.size()];
    const auto [begin, end] = victim.node.record.blocks;
    for (int block = begin; block < end; ++block)
      swarm.start(to_string(BlockRange{block, block + 1}));
    swarm.node_of(victim).stop();
    exercise.step_and_check();
    CHECK(exercise.session.recoveries() == round + 1);
  }
  CHECK(exercise.session.is_exact() == nodes_are_exact());
}

TEST_CASE("steps on their way together survive a rewind and a lost node") {
  TestSwarm swarm;
  swarm.start("0:2");
  TestNode& doomed = swarm.start("2:4");
  const Tensor input = random_tensor({40, width}, 1);
  const Tensor expected =
      swarm.blocks().forward(input.reshape({1, 40, width})).reshape({40, width});
  InferenceSession session = swarm.blocks().open_session({.chunk_tokens = 3});
  const auto send = [&](const Tensor& hidden) {
    session.send(std::array{static_cast<int>(hidden.size(0))}, hidden);
  };

  send(input.slice(0, 10));
  send(random_tensor({20, width}, 2));
  CHECK(session.position() == 30);
  check_fails(Fault::mistake, "received", [&] { session.reorder(std::array{0}); });
  CHECK(same_output(session.receive(), expected.slice(0, 10)));
  session.rewind(8);
  check_fails(Fault::mistake, "no step", [&] { session.receive(); });

  for (int begin = 8; begin < 40; begin += 8) send(input.slice(begin, begin + 8));
  CHECK(same_output(session.receive(), expected.slice(8, 16)));
  swarm.start("2:4");
  doomed.stop();
  for (int begin = 16; begin < 40; begin += 8) {
    CHECK(same_output(session.receive(), expected.slice(begin, begin + 8)));
  }
  CHECK(session.recoveries() == 1);
}

TEST_CASE("a node that hangs, lacks memory or answers with garbage is routed around, in any pass") {
  const Tensor input = random_tensor({1, 20, width}, 1);
  const std::vector<std::function<Tensor(const RemoteBlocks&)>> passes{
      [&](const RemoteBlocks& blocks) { return blocks.open_session().step(input); },
      [&](const RemoteBlocks& blocks) { return blocks.forward(input); },
      [&](const RemoteBlocks& blocks) { return blocks.backward(input, input); }};
  for (const auto spoil : {not_finite, misshapen, silence, out_of_memory}) {
    for (const auto& pass : passes) {
      TestSwarm swarm;
      swarm.options.request_timeout = 1s;
      const TestNode& sound = swarm.start("0:2");
      swarm.start("2:4");
      const Tensor expected = pass(swarm.blocks());
      const FaultyNode faulty(swarm, sound, spoil);
      CHECK(same_output(pass(swarm.blocks()), expected));
      CHECK(faulty.spoiled > 0);
    }
  }
}

TEST_CASE("a replacement that fails during the replay is replaced in its turn") {
  TestSwarm swarm;
  TestNode& first = swarm.start("0:2");
  swarm.start("2:4");
  Exercise exercise(swarm.blocks());
  exercise.step_and_check();
  const FaultyNode faulty(swarm, swarm.start("0:2"), not_finite);
  first.stop();
  exercise.step_and_check();
  CHECK(faulty.spoiled > 0);
}

TEST_CASE("forward and backward go round a node that has died") {
  TestSwarm swarm;
  swarm.start("0:1");
  TestNode& doomed = swarm.start("1:4");
  const Tensor input = random_tensor({2, 20, width}, 1);
  const Tensor output = swarm.blocks().forward(input);
  const Tensor gradient = swarm.blocks().backward(input, output);
  swarm.start("1:2");
  swarm.start("2:4");
  doomed.stop();
  CHECK(same_output(swarm.blocks().backward(input, output), gradient));
  CHECK(same_output(swarm.blocks().forward(input), output));
}

TEST_CASE(
    "with no spare a step fails naming the blocks, and the session goes on once they are back") {
  TestSwarm swarm;
  swarm.options.timeout = 1s;
  swarm.start("0:2");
  TestNode& doomed = swarm.start("2:4");
  Exercise exercise(swarm.blocks());
  exercise.step_and_check();
  exercise.shuffle();
  doomed.stop();
  check_fails(Fault::gone, "blocks 2:4",
              [&] { exercise.session.step(random_tensor({Exercise::rows, 1, width}, 1)); });
  swarm.start("2:4");
  exercise.shuffle();
  exercise.step_and_check();
}

TEST_CASE("an input that overflows on every node fails at once, and bans nobody") {
  TestSwarm swarm;
  swarm.options.timeout = 1h;
  swarm.start("0:4");
  swarm.start("0:4");
  const Tensor input = random_tensor({1, 4, width}, 1);
  const Tensor huge = input.clone();
  std::ranges::fill(huge.floats(), 3e38F);
  check_fails(Fault::internal, "overflows", [&] { swarm.blocks().backward(input, huge); });
  CHECK(std::ranges::none_of(swarm.client()->survey(), &Peer::banned));
}

TEST_CASE("a node that a client was too busy to ask is asked again") {
  TestSwarm swarm;
  const TestNode& sound = swarm.start("0:4");
  std::optional<FaultyNode> silent(std::in_place, swarm, sound, silence);
  Swarm& client = *swarm.client();
  const Message request{0, Forward{.blocks = {0, 4}}, {Tensor::zeros({1, 1, 1})}};
  const auto is_taken = [&] {
    try {
      client.rpc().call(silent->endpoint(), request, 1h, [](const Message&) {});
      return true;
    } catch (const Error&) {
      return false;  // A survey in the background holds the last places.
    }
  };
  for (int sent = 1; sent <= 65'536; ++sent) {
    wait_until(is_taken);
    if (sent % 1024 == 0) wait_until([&] { return silent->spoiled == sent; });
  }
  CHECK(client.survey().empty());
  CHECK(client.unreachable().at(0).cause == "busy: 65536 requests await their replies");

  silent.reset();
  wait_until([&] { return client.survey().size() == 1; });
  CHECK(client.peers().at(0).info.record.endpoint == sound.endpoint);
}

TEST_CASE("a long row goes only to nodes that take it") {
  TestSwarm swarm;
  swarm.start("0:4");
  const Tensor input = random_tensor({1, 20, width}, 1);
  const Tensor expected = swarm.blocks().forward(input);
  swarm.start("0:4", R"("max_batch_size": 8)");
  wait_until([&] { return swarm.client()->survey().size() == 2; });
  for (int i = 0; i < 30; ++i) CHECK(same_output(swarm.blocks().forward(input), expected));
}

TEST_CASE("a session that idled out is replayed") {
  TestSwarm swarm;
  const TestNode& node = swarm.start("0:4", R"("session_timeout": "500ms")");
  Exercise exercise(swarm.blocks());
  exercise.step_and_check();
  wait_until([&] { return swarm.info(node).cache_free == swarm.info(node).cache_size; });
  exercise.step_and_check();
  CHECK(exercise.session.recoveries() > 0);
}

TEST_CASE("the caller's own mistakes are not retried, and ban nobody") {
  TestSwarm swarm;
  swarm.start("0:4", R"("max_batch_size": 8)");
  InferenceSession session = swarm.blocks().open_session();
  const Tensor token = random_tensor({1, 1, width}, 1);
  check_fails(Fault::mistake, "[1, 84]", [&] { session.step(random_tensor({1, 1, 5}, 1)); });
  check_fails(Fault::mistake, "not finite",
              [&] { session.step(not_finite(token).value_or(token)); });
  check_fails(Fault::mistake, "context", [&] { session.step(random_tensor({1, 513, width}, 1)); });
  check_fails(Fault::mistake, "rewind", [&] { session.rewind(1); });
  check_fails(Fault::mistake, "max_batch_size",
              [&] { swarm.blocks().forward(random_tensor({1, 9, width}, 1)); });
  CHECK_FALSE(swarm.client()->peers().at(0).banned);
  CHECK(same_output(session.step(token), swarm.blocks().forward(token)));
  CHECK(session.recoveries() == 0);
}

}  // namespace floret::test
