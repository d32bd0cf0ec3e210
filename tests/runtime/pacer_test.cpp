#include "runtime/scheduling/pacer.hpp"

#include <deque>
#include <set>

#include <doctest/doctest.h>

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Sizes = std::set<int>;

constexpr Duration lone_pass = 10ms;
constexpr Duration head = 1ms;
constexpr CacheId prompter = 100;

/// As on a CPU, where a further token costs about a quarter of a lone one.
Duration pass_time(int tokens) { return lone_pass * (3 + tokens) / 4; }

/// A chain of nodes, each a pacer and a device, and a client that answers one session at a time.
struct Chain {
  struct Node {
    Pacer pacer{2048};
    Batch waiting;
    Batch running;
    int tokens = 0;
    Time busy_until;

    Sizes sizes;  // Of its passes, in tokens.
    Duration busy{};
    Duration gathered{};
  };

  explicit Chain(std::size_t length) : nodes(length) {}

  void send(std::size_t node, CacheId session, int tokens, Time arrival) {
    in_flight.emplace(arrival, std::pair(node, Task{.rank = {inference_priority, arrival},
                                                    .blocks = {0, 10},
                                                    .input = Tensor(DType::f32, {tokens, 0}),
                                                    .cache = session,
                                                    .route_nodes = static_cast<int>(nodes.size()),
                                                    .is_prompt = session == prompter,
                                                    .cancelled = closing[session].get_token()}));
  }

  void decode(int sessions) {
    for (int session = 0; session < sessions; ++session) send(0, session, 1, now + session * 7ms);
    run(1s);
  }

  /// The records are of this stretch of time alone.
  void run(Duration time) {
    for (Node& node : nodes) {
      node.sizes.clear();
      node.busy = node.gathered = {};
    }
    worst_gap = {};
    for (const Time end = now + time; now < end; now += tick) {
      for (std::size_t i = 0; i < nodes.size(); ++i) {
        if (!nodes[i].running.empty() && now >= nodes[i].busy_until) finish(i);
      }
      while (!in_flight.empty() && in_flight.begin()->first <= now) {
        auto [node, task] = std::move(in_flight.extract(in_flight.begin()).mapped());
        nodes[node].waiting.push_back(std::move(task));
      }
      for (Node& node : nodes) work(node);
    }
  }

  void work(Node& node) const {
    if (node.running.empty() && !node.waiting.empty()) {
      if (node.pacer.gather_until(node.waiting, now)) {
        node.gathered += tick;
        return;
      }
      node.running = node.pacer.start(node.waiting, now);
      node.tokens = 0;
      for (const Task& task : node.running) node.tokens += task.is_prompt ? task.slice : 1;
      node.sizes.insert(node.tokens);
      node.busy_until = now + pass_time(node.tokens);
    }
    if (!node.running.empty()) node.busy += tick;
  }

  void finish(std::size_t index) {
    nodes[index].pacer.finish(nodes[index].tokens, now);
    Time sent = now;
    for (const Task& task : std::exchange(nodes[index].running, Batch())) {
      if (task.is_prompt) {
        if (task.slice < task.tokens()) send(index, prompter, task.tokens() - task.slice, now);
        if (index + 1 < nodes.size()) send(index + 1, prompter, task.slice, now);
        if (index + 1 == nodes.size()) prompt_done += task.slice;
      } else if (index + 1 < nodes.size()) {
        send(index + 1, task.cache, 1, sent += tick);
      } else {
        answer(task.cache);
      }
    }
  }

  void answer(CacheId session) {
    const Time before = std::exchange(answered.try_emplace(session, now).first->second, now);
    worst_gap = std::max(worst_gap, now - before);
    client_free = std::max(client_free, now) + head;
    if (!stalled.contains(session)) send(0, session, 1, client_free + latency[session]);
  }

  static constexpr Duration tick = 250us;
  Time now{1h};
  std::deque<Node> nodes;
  std::multimap<Time, std::pair<std::size_t, Task>> in_flight;
  Time client_free;
  std::map<CacheId, Duration> latency;
  std::map<CacheId, std::stop_source> closing;
  std::set<CacheId> stalled;
  std::map<CacheId, Time> answered;
  Duration worst_gap{};
  int prompt_done = 0;
};

TEST_CASE("sessions that decode through one node come to share every pass") {
  Chain chain(1);
  SUBCASE("their client is quick") {}
  SUBCASE("it takes most of a pass") {
    for (CacheId session = 0; session < 8; ++session) chain.latency[session] = 8ms;
  }
  chain.decode(8);
  chain.run(1s);
  CHECK(chain.nodes[0].sizes == Sizes{8});
}

TEST_CASE("a lone session is never kept waiting") {
  for (const std::size_t length : {1, 3}) {
    Chain chain(length);
    chain.decode(1);
    for (const auto& node : chain.nodes) CHECK(node.gathered == 0s);
  }
}

TEST_CASE("nobody waits for a session that is far away") {
  Chain chain(1);
  chain.latency[1] = 100ms;
  chain.decode(2);
  chain.run(1s);
  CHECK(chain.worst_gap < 130ms);
  CHECK(chain.nodes[0].gathered < 10 * lone_pass / 2);
}

TEST_CASE("a session that stalls is waited for briefly, and one that closes not at all") {
  Chain chain(1);
  chain.decode(2);
  chain.stalled = {1};
  Duration most = 2 * lone_pass;
  SUBCASE("it stalls") {}
  SUBCASE("it closes") {
    chain.closing[1].request_stop();
    most = head;
  }
  chain.run(1s);
  CHECK(chain.nodes[0].gathered <= most);
}

TEST_CASE("sessions go round a chain in even groups, which keep every node busy") {
  for (const auto& [length, sessions] : {std::pair(2, 8), {2, 2}, {3, 12}}) {
    CAPTURE(length);
    CAPTURE(sessions);
    Chain chain(length);
    chain.decode(sessions);
    chain.run(1s);
    for (const auto& node : chain.nodes) {
      CHECK(node.sizes == Sizes{sessions / length});
      CHECK(node.busy > 850ms);
    }
  }
}

TEST_CASE("sessions that do not divide evenly leave no node of a chain waiting for one more") {
  Chain chain(2);
  chain.decode(3);
  chain.run(1s);
  for (const auto& node : chain.nodes) {
    CHECK(node.busy > 800ms);
    CHECK(node.gathered < 20ms);
  }
}

TEST_CASE("a prompt goes in full slices while nobody decodes") {
  Chain chain(1);
  SUBCASE("nobody has") {}
  SUBCASE("a session has fallen silent") {
    chain.stalled = {0};
    chain.decode(1);
    chain.run(1s);
  }
  chain.send(0, prompter, 2048, chain.now);
  chain.run(8 * pass_time(256) + 10ms);
  CHECK(chain.nodes[0].sizes == Sizes{256});
  CHECK(chain.prompt_done == 2048);
}

TEST_CASE("a long prompt keeps others' gaps under five times the usual, at over half its speed") {
  for (const auto& [length, sessions] : {std::pair(1, 1), {1, 8}, {2, 1}, {2, 8}, {3, 2}}) {
    CAPTURE(length);
    CAPTURE(sessions);
    Chain chain(length);
    chain.decode(sessions);
    chain.run(200ms);
    const Duration usual_gap = chain.worst_gap;
    chain.send(0, prompter, 2048, chain.now);
    chain.run(2 * pass_time(2048));
    CHECK(chain.prompt_done == 2048);
    CHECK(chain.worst_gap < 5 * usual_gap);
  }
}

TEST_CASE("prompts are cut to max_batch_size, and those that find no room keep their place") {
  Pacer pacer(40);
  Batch waiting;
  for (CacheId session = 0; session < 3; ++session) {
    waiting.push_back({.blocks = {0, 1},
                       .input = Tensor(DType::f32, {30, 0}),
                       .cache = session,
                       .is_prompt = true});
  }
  const Batch pass = pacer.start(waiting, Time{});
  REQUIRE(pass.size() == 2);
  CHECK((pass[0].slice == 30 && pass[1].slice == 10));
  CHECK(waiting.at(0).cache == 2);
}

TEST_CASE("a few prompts share the time that one gets, and a crowd of them gets full slices") {
  const auto prompt_tokens_beside_a_decoder = [](CacheId prompts) {
    Pacer pacer(2048);
    Time now{1h};
    int carried = 0;
    for (int round = 0; round < 5; ++round) {
      Batch waiting;
      for (CacheId session = 0; session <= prompts; ++session) {
        waiting.push_back({.rank = {inference_priority, now},
                           .blocks = {0, 10},
                           .input = Tensor(DType::f32, {session == 0 ? 1 : 32, 0}),
                           .cache = session,
                           .is_prompt = session > 0});
      }
      carried = 0;
      for (const Task& task : pacer.start(waiting, now)) carried += task.slice;
      pacer.finish(1 + carried, now += pass_time(1 + carried));
    }
    return carried;
  };
  CHECK(pass_time(1 + prompt_tokens_beside_a_decoder(3)) <= 3 * lone_pass);
  CHECK(prompt_tokens_beside_a_decoder(3) == prompt_tokens_beside_a_decoder(1));
  CHECK(pass_time(1 + prompt_tokens_beside_a_decoder(10)) > 8 * lone_pass);
  CHECK(pass_time(1 + prompt_tokens_beside_a_decoder(10)) <= 10 * lone_pass);
  CHECK(prompt_tokens_beside_a_decoder(80) == Pacer::full_slice);
}

TEST_CASE("a decoder on a few of the blocks does not slow a prompt to a token a pass") {
  Pacer pacer(2048);
  Time now{1h};
  const auto pass = [&](BlockRange blocks, CacheId session, int tokens) {
    Batch waiting;
    waiting.push_back({.rank = {inference_priority, now},
                       .blocks = blocks,
                       .input = Tensor(DType::f32, {tokens, 0}),
                       .cache = session,
                       .is_prompt = session == prompter});
    const Batch started = pacer.start(waiting, now);
    const int computed = session == prompter ? started.front().slice : tokens;
    pacer.finish(computed, now += pass_time(computed) * blocks.size() / 20);
    return computed;
  };
  int slice = 0;
  for (int round = 0; round < 10; ++round) {
    pass({18, 20}, 1, 1);
    slice = pass({0, 20}, prompter, 500);
  }
  CHECK(slice >= 6);
}

}  // namespace
}  // namespace floret::test
