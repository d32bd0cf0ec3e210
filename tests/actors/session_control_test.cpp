#include <algorithm>
#include <numeric>

#include "client/generation.hpp"
#include "tests/actors/faulty_node.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

using Ids = std::vector<TokenId>;

/// A swarm whose client would wait for an hour, so only a stop can end a call.
struct PatientSwarm : TestSwarm {
  PatientSwarm() { options.timeout = options.request_timeout = 1h; }

  /// Stops the call once it has come so far.
  void check_stops(const std::function<void()>& call,
                   const std::function<bool()>& is_waiting) const {
    auto outcome = std::async(std::launch::async, call);
    wait_until(is_waiting);
    CHECK(outcome.wait_for(200ms) == std::future_status::timeout);
    stop.request_stop();
    wait_until([&] { return outcome.wait_for(0s) == std::future_status::ready; });
    check_fails(Fault::gone, "", [&] { outcome.get(); });
  }

  bool is_banned(const Endpoint& node) {
    return std::ranges::any_of(client()->peers(), [&](const Peer& peer) {
      return peer.info.record.endpoint == node && peer.banned;
    });
  }

  std::stop_source stop;
};

LanguageModel tiny_model(TestSwarm& swarm) {
  return {
      fixture("llama"), [client = swarm.client()] { return client; }, {.compute = {.threads = 1}}};
}

/// Knows a text, and guesses it.
struct Oracle : Drafter {
  explicit Oracle(Ids text) : known(std::move(text)) {}

  std::optional<Grounds> grounds(std::span<const TokenId> text) const override {
    return text.size() < known.size() ? std::optional(Grounds::overwhelming) : std::nullopt;
  }
  TokenId guess(std::span<const TokenId> text) override { return known.at(text.size()); }

  Ids known;
};

Ids joined(Ids first, std::span<const TokenId> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

TEST_CASE_FIXTURE(PatientSwarm, "a stop ends one caller's wait for a route, and not another's") {
  start("0:2");
  LanguageModel language = tiny_model(*this);
  auto other = std::async(std::launch::async, [&] { return language.open_session({}).route(); });
  check_stops([&] { language.open_session({.stop = stop.get_token()}); }, [] { return true; });
  start("2:4");
  CHECK(other.get().size() == 2);
}

TEST_CASE_FIXTURE(PatientSwarm, "a stop ends a wait for room in the cache") {
  const TestNode& node = start("0:4", R"("kv_cache_size": "512KiB")");
  const RemoteBlocks all = blocks();
  const InferenceSession holder = all.open_session({.reserve = 512});
  check_stops([&] { all.open_session({.stop = stop.get_token()}); },
              [&] { return info(node).sessions == 2; });
  wait_until([&] { return info(node).sessions == 1; });
  CHECK_FALSE(is_banned(node.endpoint));
}

TEST_CASE_FIXTURE(PatientSwarm, "a stop ends a wait for a step, and blames nobody") {
  const FaultyNode silent(*this, start("0:4"), silence);
  InferenceSession session = blocks().open_session({.stop = stop.get_token()});
  check_stops([&] { session.step(random_tensor({1, 20, width}, 1)); },
              [&] { return silent.spoiled > 0; });
  CHECK(session.position() == 0);
  CHECK_FALSE(is_banned(session.route().at(0).node.record.endpoint));
}

TEST_CASE_FIXTURE(PatientSwarm, "a stop ends a replay") {
  TestNode& doomed = start("0:4");
  InferenceSession session = blocks().open_session({.stop = stop.get_token()});
  session.step(random_tensor({1, 20, width}, 1));
  const FaultyNode silent(*this, start("0:4"), silence);
  doomed.stop();
  check_stops([&] { session.step(random_tensor({1, 1, width}, 2)); },
              [&] { return silent.spoiled > 0; });
  CHECK(session.position() == 20);
  CHECK(session.step_times().nodes.size() == session.route().size());
}

TEST_CASE_FIXTURE(PatientSwarm, "a stopped session goes on with a new token, or frees its nodes") {
  const std::array nodes{&start("0:2"), &start("2:4")};
  const Tensor input = random_tensor({1, 400, width}, 1);
  {
    InferenceSession session = blocks().open_session({.chunk_tokens = 8, .stop = stop.get_token()});
    stop.request_stop();
    check_fails(Fault::gone, "stopped", [&] { session.step(input); });
    session.set_stop({});
    CHECK(same_output(session.step(input), blocks().forward(input)));
    CHECK(session.recoveries() == 0);
    session.set_stop(stop.get_token());
    session.rewind(0);
    check_fails(Fault::gone, "stopped", [&] { session.step(input); });
  }
  for (const TestNode* node : nodes) {
    wait_until([&] {
      const NodeInfo now = info(*node);
      return now.sessions == 0 && now.queued == 0 && now.cache_free == now.cache_size;
    });
  }
}

TEST_CASE("a session counts the tokens that all of its nodes reused, and no replay") {
  TestSwarm swarm;
  swarm.prefix_cache = true;
  const TestNode& first = swarm.start("0:2");
  TestNode& second = swarm.start("2:4");
  const Tensor prompt = random_tensor({100, width}, 1);
  const auto after = [&](int tokens) {
    InferenceSession session = swarm.blocks().open_session();
    session.step(std::array{tokens}, prompt.slice(0, tokens));
    return session;
  };
  CHECK(after(100).reused_tokens() == 0);
  InferenceSession kept = after(100);
  CHECK(kept.reused_tokens() == 3 * page_tokens);

  second.stop();
  const TestNode& cold = swarm.start("2:4");
  CHECK(after(40).reused_tokens() == 0);
  CHECK(after(100).reused_tokens() == page_tokens);
  CHECK(swarm.info(first).reused_tokens == (3 + 1 + 3) * page_tokens);

  kept.step(random_tensor({1, 1, width}, 2));
  CHECK(swarm.info(cold).reused_tokens == (1 + 3) * page_tokens);
  CHECK(kept.reused_tokens() == 3 * page_tokens);
}

TEST_CASE("a session has a step time for each leg of its route") {
  TestSwarm swarm;
  swarm.start("0:1");
  TestNode& doomed = swarm.start("1:4");
  InferenceSession session = swarm.blocks().open_session();
  CHECK(session.step_times().nodes == std::vector<Duration>(2));
  const auto check_step = [&](std::size_t legs) {
    session.step(random_tensor({1, 1, width}, 1));
    const StepTimes times = session.step_times();
    CHECK(times.nodes.size() == legs);
    CHECK(std::ranges::min(times.nodes) > 0s);
    CHECK(times.network > 0s);
  };
  check_step(2);
  swarm.start("1:2");
  swarm.start("2:4");
  doomed.stop();
  check_step(3);
}

TEST_CASE("a generation that ends among guesses leaves a session for the next") {
  TestSwarm swarm;
  swarm.start("0:2");
  swarm.start("2:4");
  LanguageModel model = tiny_model(swarm);
  const auto ignore = [](const NewToken&) {};
  const GenerationOptions plain{
      .max_new_tokens = 200, .sampling = {.temperature = 1, .seed = 7}, .drafter = nullptr};
  Ids prompt(10);
  std::iota(prompt.begin(), prompt.end(), 3);
  const Ids whole = joined(prompt, generate(model, prompt, plain, ignore).ids);

  InferenceSession session = model.open_session({});
  GenerationOptions guessing = plain;
  guessing.drafter = std::make_shared<Oracle>(whole);
  int unjudged = 0;
  // Each begins with the whole prompt in the session, but the first.
  for (int length = 100; length < 104; ++length) {
    int made = 0;
    guessing.is_complete = [&] { return ++made == length; };
    const Generation cut = generate(model, session, prompt, guessing, ignore);
    unjudged += cut.speculation.drafted - cut.speculation.accepted;
    CHECK(joined(prompt, cut.ids) == Ids(whole.begin(), whole.begin() + 10 + length));
    CHECK(model.tokens_in(session) == 10 + length - 1);
  }
  CHECK((unjudged > 0) == nodes_are_exact());  // Others get no drafts.

  const Ids next = joined({whole.begin(), whole.begin() + 113}, prompt);
  CHECK(generate(model, session, next, plain, ignore).ids ==
        generate(model, next, plain, ignore).ids);
}

}  // namespace floret::test
