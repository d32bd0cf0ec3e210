#include <climits>

#include "tests/support/served_peer.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Positions = std::vector<int>;

constexpr SessionId id = 7;

Open opening(SessionId session = id) {
  return {.session = session, .model = "digest", .blocks = {2, 6}, .rows = 2, .reserve = 64};
}

/// One token for row 0.
Step decode(std::uint64_t epoch, std::uint32_t sequence, int position) {
  return {.session = id, .epoch = epoch, .sequence = sequence, .rows = {{0, position, 1}}};
}

struct OpenSession : ServedPeer {
  OpenSession() {
    send(opening());
    service->finish(host.reservations.at(0).ticket, Tensor(), now);
    reply<Result>();
  }

  void step(const Step& step, Caller from = owner, int tokens = 1) const {
    send(step, {hidden(tokens)}, 0, from);
  }

  Positions run_positions() {
    Positions positions;
    for (const Task& task : run_all()) positions.push_back(task.rows.at(0).position);
    return positions;
  }

  /// The client keeps sending heartbeats meanwhile.
  void pass(Duration duration) {
    now += duration;
    send(KeepAlive{{id}}, {}, 0);
    service->expire(now);
  }

  void check_ended(Fault fault, const std::string& naming) {
    check_cause(reply<SessionEnded>().cause, fault, naming);
    CHECK(service->sessions() == 0);
    CHECK(host.caches_held() == 0);
    CHECK(host.info().sessions == 0);
  }
};

TEST_CASE_FIXTURE(OpenSession, "steps take their owner's memory until they are answered") {
  host.memory = RequestMemory(4000);
  const auto early = [](std::uint32_t sequence) {
    return Step{.session = id, .epoch = 1, .sequence = sequence, .rows = {{0, 0, 100}}};
  };
  step(early(0), owner, 100);
  CHECK(host.memory.held() > 2 * hidden(100).bytes().size());
  run_all();
  reply<StepDone>();
  CHECK(host.memory.held() == 0);

  step(early(2), other_node, 100);
  step(early(3), other_node, 100);
  CHECK(host.replies.empty());
  step(early(3), owner, 100);
  check_ended(Fault::busy, "request_memory");
  CHECK(host.memory.held() == 0);
}

TEST_CASE_FIXTURE(OpenSession,
                  "a reply tells the step's time, and its first tokens that were reused") {
  step({.session = id, .epoch = 1, .rows = {{0, 0, 100}}}, owner, 100);
  step(decode(1, 1, 100));
  now += 5ms;
  finish_with(Reused{hidden(32)});
  finish_with(hidden(32));
  finish_with(Reused{hidden(32)});
  run_task();
  const auto prompt = reply<StepDone>();
  CHECK((prompt.took == 5ms && prompt.reused == 32));
  CHECK(host.reused_tokens == 64);
  now += 2ms;
  run_task();
  const auto token = reply<StepDone>();
  CHECK((token.took == 7ms && token.reused == 0));
}

TEST_CASE_FIXTURE(ServedPeer, "a session opens, and its first step runs, once it has cache") {
  Open open = opening();
  open.wait = 3s;
  send(open);
  send(decode(1, 0, 0), {hidden(1)}, 0);
  const auto [ticket, device, claims, deadline] = host.reservations.at(0);
  CHECK(claims.at(ticket).pages() == 4 * 2 * 2);
  CHECK(deadline == now + 3s);
  CHECK((host.replies.empty() && host.tasks.empty()));
  service->finish(ticket, Tensor(), now);
  reply<Result>();
  CHECK(next_task().cache == ticket);
}

TEST_CASE_FIXTURE(ServedPeer, "a session that never opens still answers its request") {
  send(opening());
  SUBCASE("the cache stays full") {
    service->finish(host.reservations.at(0).ticket, Error(Fault::busy, "no room"), now);
    check_refused(Fault::busy, "no room");
  }
  SUBCASE("it is closed") {
    send(Close{id}, {}, 0);
    check_refused(Fault::gone, "cancelled");
  }
  CHECK(last_reply.id == 9);
  CHECK(host.caches_held() == 0);
}

TEST_CASE_FIXTURE(ServedPeer, "the wait for cache is bounded at both ends") {
  Open open = opening(1);
  open.wait = Duration::max();
  send(open);
  open.session = 2;
  open.wait = Duration::min();
  send(open);
  CHECK(host.reservations.at(0).deadline == now + 10min);
  CHECK(host.reservations.at(1).deadline == now);
}

TEST_CASE_FIXTURE(ServedPeer, "an opening that cannot be met says why, and holds nothing") {
  const auto check = [&](const Open& open, Fault fault, const char* naming) {
    send(open);
    check_refused(fault, naming);
  };
  check({id, "another", {2, 6}}, Fault::gone, "does not serve");
  check({id, "digest", {1, 6}}, Fault::gone, "serves blocks 2:6");
  check({id, "digest", {2, 9}}, Fault::mistake, "8 blocks");
  check({id, "digest", {3, 3}}, Fault::mistake, "3:3");
  check({id, "digest", {INT_MIN, INT_MAX}}, Fault::mistake, "8 blocks");
  for (const int rows : {INT_MIN, 0, INT_MAX}) {
    check({id, "digest", {2, 6}, rows}, Fault::mistake, "256 rows");
  }
  for (const int reserve : {-1, 513, INT_MAX}) {
    check({id, "digest", {2, 6}, 1, reserve}, Fault::mistake, "context of 512");
  }
  CHECK(host.reservations.empty());
  CHECK(host.info().sessions == 0);
}

TEST_CASE_FIXTURE(OpenSession, "opening a session twice leaves the first one working") {
  send(opening());
  check_refused(Fault::mistake, "already");
  step(decode(1, 0, 0));
  CHECK(run_positions() == Positions{0});
}

TEST_CASE_FIXTURE(OpenSession, "a peer's sessions are bounded, and closing one makes room") {
  for (SessionId more = 1; more <= PeerService::max_sessions; ++more) send(opening(id + more));
  check_refused(Fault::busy, "256 sessions");
  send(Close{id}, {}, 0);
  send(opening());
  CHECK(host.replies.empty());
}

TEST_CASE_FIXTURE(OpenSession, "steps run one at a time and in order, however they arrive") {
  for (const int sequence : {2, 0, 1}) step(decode(1, sequence, sequence));
  CHECK(host.tasks.size() == 1);
  CHECK(run_positions() == Positions{0, 1, 2});
  for (const int sequence : {0, 1, 2}) CHECK(reply<StepDone>().sequence == sequence);
}

TEST_CASE_FIXTURE(OpenSession, "a repeat of a step that is held, running or done is dropped") {
  for (const int sequence : {1, 1, 0, 0}) step(decode(1, sequence, sequence));
  CHECK(run_positions() == Positions{0, 1});
  step(decode(1, 1, 1), other_node);
  CHECK(host.tasks.empty());
}

TEST_CASE_FIXTURE(OpenSession, "a new epoch drops the steps that wait, and may rewind") {
  for (const int sequence : {0, 1, 2}) step(decode(1, sequence, sequence));
  step(decode(2, 0, 0));
  CHECK(run_positions() == Positions{0, 0});
  CHECK(reply<StepDone>().epoch == 1);
  CHECK(reply<StepDone>().epoch == 2);
}

TEST_CASE_FIXTURE(OpenSession, "a late step from a thawed node changes nothing") {
  for (const int epoch : {1, 2, 3}) {
    step(decode(epoch, 0, epoch - 1));
    run_all();
  }
  Step late = decode(1, 1, 0);
  late.reorder = {1, 1};
  late.reorder_number = 1;
  step(late, other_node);
  step(decode(4, 0, 3));
  CHECK(run_positions() == Positions{3});
}

TEST_CASE_FIXTURE(OpenSession, "a reorder is applied once, though its step is sent again") {
  step(decode(1, 0, 0));
  run_all();
  Step swap{.session = id, .rows = {{1, 1, 200}}, .reorder = {1, 0}, .reorder_number = 1};
  std::vector<std::vector<int>> reorders;
  for (swap.epoch = 2; swap.epoch <= 3; ++swap.epoch) {
    step(swap, owner, 200);
    reorders.push_back(finish_with(hidden(50)).reorder);
    reorders.push_back(run_task().reorder);
  }
  CHECK(reorders == std::vector<std::vector<int>>{swap.reorder, {}, {}, {}});
}

TEST_CASE_FIXTURE(OpenSession, "a prompt goes on from wherever the device stopped") {
  step({.session = id, .epoch = 1, .rows = {{0, 0, 30}, {1, 0, 50}}}, owner, 80);
  CHECK(finish_with(hidden(78, 4)).is_prompt);
  CHECK(host.replies.empty());
  const Task rest = run_task();
  CHECK(rest.is_prompt);
  REQUIRE(rest.rows.size() == 1);
  CHECK((rest.rows[0].row == 1 && rest.rows[0].position == 48 && rest.tokens() == 2));
  reply<StepDone>();
  CHECK(values_of(last_reply.tensors.at(0)) == values_of(hidden(80, 4)));
}

TEST_CASE_FIXTURE(OpenSession, "a step's task counts the nodes before and after this one") {
  Step first = decode(1, 0, 0);
  first.onward = {{{Address::loopback(2)}, 20}};
  step(first);
  CHECK(run_task().route_nodes == 3);
}

TEST_CASE_FIXTURE(OpenSession, "a token with a draft counts as decoding") {
  for (std::uint64_t epoch = 0; const int tokens : {17, 18}) {
    step({.session = id, .epoch = ++epoch, .rows = {{0, 0, tokens}}}, owner, tokens);
    CHECK(run_task().is_decode() == (tokens == 17));
  }
}

TEST_CASE("sessions share prefixes only with the same owner, salt, blocks and arithmetic") {
  const auto root = [](const Caller& caller, const Open& open, const char* weights = "f32") {
    ServedPeer peer;
    peer.service = std::make_unique<PeerService>(peer.host, caller.peer, SessionTimeouts{});
    peer.host.status.update([&](NodeInfo& info) { info.record.arithmetic.weights = weights; });
    peer.send(open, {}, 9, caller);
    peer.service->finish(peer.host.reservations.at(0).ticket, Tensor(), peer.now);
    peer.send(decode(1, 0, 0), {hidden(1)}, 0, caller);
    return peer.next_task().prefix_root;
  };
  const Key usual = root(ServedPeer::owner, opening());
  CHECK(root(ServedPeer::owner, {id, "digest", {2, 6}}) == usual);
  CHECK(root(ServedPeer::other_node, opening()) != usual);
  CHECK(root(ServedPeer::owner, {id, "digest", {2, 5}}) != usual);
  CHECK(root(ServedPeer::owner, {id, "digest", {2, 6}, 1, 0, 0s, Key{1}}) != usual);
  CHECK(root(ServedPeer::owner, opening(), "bf16") != usual);
}

TEST_CASE_FIXTURE(OpenSession, "a step's output goes to the next node, and a copy to the owner") {
  const Endpoint second{Address::loopback(2)};
  Step first = decode(1, 0, 0);
  first.onward = {{second, 20}, {{Address::loopback(3)}, 30}};
  step(first, other_node);
  run_all();
  const auto& [node, message] = host.handed_on.at(0);
  CHECK(node == second);
  CHECK(std::get<Step>(message.body).session == 20);
  CHECK(std::get<Step>(message.body).onward.size() == 1);
  CHECK(values_of(message.tensors.at(0)) == Values{4, 4});
  CHECK(reply<StepDone>().handed_on);
  CHECK(host.last_connection == owner.connection);
}

TEST_CASE_FIXTURE(OpenSession, "the owner is left to relay when the next node is out of reach") {
  host.reaches_others = false;
  Step first = decode(1, 0, 0);
  first.onward = {{{Address::loopback(2)}, 20}};
  step(first);
  run_all();
  CHECK_FALSE(reply<StepDone>().handed_on);
  CHECK(values_of(last_reply.tensors.at(0)) == Values{4, 4});
}

TEST_CASE_FIXTURE(OpenSession, "a session follows its owner to a new connection") {
  step(decode(1, 0, 0));
  send(KeepAlive{{id}}, {}, 0, {owner.peer, 5});
  run_all();
  CHECK(host.last_connection == 5);
}

TEST_CASE_FIXTURE(OpenSession, "an idle session expires") {
  pass(5min - 1s);
  CHECK(service->sessions() == 1);
  pass(1s);
  check_ended(Fault::gone, "session_timeout");
  step(decode(1, 0, 0));
  check_ended(Fault::gone, "no such session");
}

TEST_CASE_FIXTURE(OpenSession, "a session in use never expires") {
  step(decode(1, 0, 0));
  pass(1h);
  run_all();
  pass(5min - 1s);
  CHECK(service->sessions() == 1);
}

TEST_CASE_FIXTURE(OpenSession, "a dead client's session ends, and its step is cancelled") {
  step(decode(1, 0, 0));
  service->expire(now + 9s);
  CHECK(service->sessions() == 1);
  service->expire(now + 10s);
  check_ended(Fault::gone, "client_timeout");
  CHECK(run_task().cancelled.stop_requested());
  CHECK(host.replies.empty());
}

TEST_CASE_FIXTURE(OpenSession, "a step that fails on the device ends its session with the cause") {
  step(decode(1, 0, 0));
  finish_with(Error(Fault::busy, "cannot grow"));
  check_ended(Fault::busy, "cannot grow");
}

TEST_CASE_FIXTURE(OpenSession, "a step that skips a position ends its session") {
  step(decode(1, 0, 1));
  check_ended(Fault::mistake, "position 1");
}

struct BadStep {
  std::string naming;
  Step step;
  std::vector<Tensor> tensors{hidden(1)};
};

std::vector<BadStep> bad_steps() {
  const auto of = [](std::vector<StepRow> rows, std::vector<int> reorder = {}) {
    return Step{.session = id, .epoch = 9, .rows = std::move(rows), .reorder = std::move(reorder)};
  };
  return {{"one tensor", decode(9, 0, 0), {}},
          {"[2, 2]", decode(9, 0, 0), {hidden(2)}},
          {"not f16", decode(9, 0, 0), {Tensor(DType::f16, {1, 2})}},
          {"[]", decode(9, 0, 0), {Tensor(DType::f32, {})}},
          {"ahead of its turn", decode(9, UINT32_MAX, 0)},
          {"position -1", decode(9, 0, -1)},
          {"context of 512", decode(9, 0, INT_MAX)},
          {"context of 512", of({{0, 1, INT_MAX}})},
          {"at least one token", of({}), {hidden(0)}},
          {"max_batch_size", of({{0, 0, 257}}), {hidden(257)}},
          {"-4 tokens", of({{0, 0, 5}, {1, 0, -4}})},
          {"row 2", of({{2, 0, 1}})},
          {"twice", of({{0, 0, 1}, {0, 0, 1}}), {hidden(2)}},
          {"reorder", of({{0, 0, 1}}, {0})},
          {"reorder", of({{0, 0, 1}}, {0, INT_MIN})}};
}

TEST_CASE("a malformed step from its owner ends a session, and the cause is named") {
  for (const BadStep& bad : bad_steps()) {
    OpenSession session;
    session.send(bad.step, bad.tensors, 0);
    session.check_ended(Fault::mistake, bad.naming);
    CHECK(session.host.tasks.empty());
  }
}

TEST_CASE_FIXTURE(OpenSession, "a malformed step from another node is dropped without a trace") {
  for (const BadStep& bad : bad_steps()) send(bad.step, bad.tensors, 0, other_node);
  CHECK(host.replies.empty());
  step(decode(1, 0, 0));
  CHECK(run_positions() == Positions{0});
}

TEST_CASE_FIXTURE(OpenSession, "a draining node takes no new session, and lets old ones move") {
  SUBCASE("it stops") {
    host.status.update([](NodeInfo& info) { info.record.state = NodeState::leaving; });
  }
  SUBCASE("it moves") {
    host.status.update([](NodeInfo& info) { info.record.blocks = {4, 6}; });
  }
  send(opening(8));
  check_refused(Fault::gone, "this node");
  step(decode(1, 0, 0));
  pass(1min);
  run_all();
  CHECK(reply<StepDone>().leaving);
  CHECK(host.status.is_used_beyond({4, 6}));
  pass(2s);
  check_ended(Fault::gone, "leaving");
}

TEST_CASE_FIXTURE(OpenSession, "a service that is destroyed tells its sessions' owner") {
  send(opening(8));
  service.reset();
  CHECK(reply<SessionEnded>().cause.fault == Fault::gone);
  check_refused(Fault::gone, "stopped");
  CHECK(host.caches_held() == 0);
}

}  // namespace
}  // namespace floret::test
