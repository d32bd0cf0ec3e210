#include "runtime/transport/listener.hpp"

#include <list>
#include <thread>

#include "runtime/transport/link.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/raw_peer.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t mebibyte = 1U << 20U;

Tensor of_mebibytes(std::int64_t size) { return Tensor::zeros({size, mebibyte / sizeof(float)}); }

/// A node's port on loopback, whose time stands still and whose requests are never handled.
struct Port {
  /// Serves until the condition holds.
  void until(const std::function<bool()>& condition) {
    for (const Time deadline = Clock::now() + 1min; !condition(); std::this_thread::yield()) {
      if (Clock::now() > deadline) FAIL("the condition never came true");
      std::ranges::move(listener.service(now), std::back_inserter(requests));
    }
  }

  RawPeer& connect(const Identity& identity) { return peers.emplace_back(node, key, identity); }

  RawPeer& connect_and_ask(const Identity& identity) {
    RawPeer& peer = connect(identity);
    const std::size_t before = requests.size();
    peer.send({1, InfoRequest{}});
    until([&] { return requests.size() > before; });
    return peer;
  }

  Message reply_to(RawPeer& peer) {
    std::optional<Message> reply;
    until([&] { return (reply = peer.reply()).has_value(); });
    return reply.value_or(Message{});
  }

  std::size_t backlog() {
    std::size_t total = 0;
    for (const Backlog& each : listener.backlogs()) total += each.bytes;
    return total;
  }

  SwarmKey key{random_key()};
  Identity self;
  Identity greedy;
  Identity modest;
  RequestMemory memory{8 * mebibyte};
  zmq::context_t context;
  Listener listener{context,
                    Address::loopback(0),
                    key,
                    self,
                    Admission(3, memory, [] {}),
                    {.connections = 4, .connections_of_one = 2, .strangers = 3}};
  Endpoint node{Address::loopback(listener.port()), self.id()};
  Time now{1h};
  std::vector<Listener::Request> requests;
  std::list<RawPeer> peers;
};

TEST_CASE_FIXTURE(Port, "one peer's requests take one handler, and none is read while all work") {
  RawPeer& eager = connect(greedy);
  for (int i = 0; i < 30; ++i) eager.send({1, InfoRequest{}});
  until([&] { return requests.size() == 30; });
  connect_and_ask(modest);
  connect_and_ask(Identity());

  eager.send({2, InfoRequest{}});
  until([&] { return listener.has_input() || requests.size() > 32; });
  CHECK(listener.service(now).empty());
  CHECK(requests.size() == 32);
  requests.pop_back();
  until([&] { return requests.back().message.id == 2; });
}

TEST_CASE_FIXTURE(Port,
                  "a caller whose pings are stuck behind small messages hears from the node") {
  RawPeer& slow = connect(modest);
  for (std::size_t sent = 1; sent <= 3; ++sent) {
    now += 1s;
    slow.send({0, KeepAlive{}});
    until([&] { return requests.size() == sent && slow.has_reply(); });
    CHECK_FALSE(slow.reply());
  }
}

TEST_CASE_FIXTURE(Port, "a message is refused by its envelope if its peer's share is taken") {
  connect(greedy).send({1, Forward{}, {of_mebibytes(3)}}, 1);
  until([&] { return memory.held() >= 3 * mebibyte; });
  RawPeer& again = connect(greedy);
  again.send({2, Forward{}, {of_mebibytes(2)}}, 0);
  check_fails(Fault::busy, "request_memory (8.0 MiB)", [&] { reply_to(again).throw_if_failure(); });
  again.send({0, Step{.session = 7}, {of_mebibytes(2)}});
  CHECK(std::get<SessionEnded>(reply_to(again).body).session == 7);
  again.send({3, Forward{}, {of_mebibytes(5)}}, 0);
  check_fails(Fault::mistake, "needs 5.0 MiB", [&] { reply_to(again).throw_if_failure(); });

  connect(modest).send({4, Forward{}, {of_mebibytes(2)}});
  until([&] { return !requests.empty(); });
  CHECK(requests.at(0).message.id == 4);
  CHECK(memory.held() / mebibyte == 5);
}

TEST_CASE_FIXTURE(Port, "a message counts as it will be once it is decoded") {
  RawPeer& peer = connect(greedy);
  peer.send({1, Forward{}, {of_mebibytes(4)}, Encoding::uniform8}, 0);
  check_fails(Fault::mistake, "needs 5.0 MiB", [&] { reply_to(peer).throw_if_failure(); });
}

TEST_CASE_FIXTURE(Port, "a large envelope counts, however small its tensor") {
  const Forward padded{.lengths = std::vector<int>(200'000, 1)};
  RawPeer& peer = connect(greedy);
  peer.send(Packet{encode_envelope({1, padded, {{DType::f32, {1}}}, true})});
  until([&] { return memory.held() > 800'000; });
  peer.send(Packet{encode_envelope({.body = Chunk{}}), "four"});
  until([&] { return !requests.empty(); });
  CHECK(memory.held() > 800'000);
}

TEST_CASE_FIXTURE(Port, "a connection that repeats another's credential is read, in its place") {
  const std::string credential = make_credential(greedy, node.id);
  for (std::size_t count = 1; count <= 2; ++count) {
    peers.emplace_back(node, key, credential).send({1, InfoRequest{}});
    until([&] { return requests.size() == count; });
  }
  listener.sweep(now + 31s);
  until([&] { return peers.front().was_cut_off() && peers.back().was_cut_off(); });
}

TEST_CASE_FIXTURE(Port, "a half-sent message's room comes back when its connection closes") {
  connect(greedy).send({1, Forward{}, {of_mebibytes(3)}}, 1);
  until([&] { return memory.held() > 0; });
  peers.clear();
  until([&] {
    listener.sweep(now + 2s);
    return memory.held() == 0;
  });
}

TEST_CASE_FIXTURE(Port, "a connection beyond a limit is told which") {
  const auto loss_of_another = [&](const Identity& identity) {
    Link link(context, node, key, identity, now);
    until([&] { return link.service(now).empty() && link.loss(); });
    return link.loss().value_or("");
  };
  connect_and_ask(greedy);
  connect_and_ask(greedy);
  CHECK(loss_of_another(greedy) == "it is busy: one peer may have 2 connections");
  connect_and_ask(modest);
  connect_and_ask(modest);
  CHECK(loss_of_another(Identity()) == "it is busy: a node takes 4 connections");
}

TEST_CASE_FIXTURE(Port, "strangers push out their own address's oldest, and have little time") {
  RawPeer& member = connect_and_ask(modest);
  std::list<SilentCaller> callers;
  for (const char* from : {"127.0.0.2", "127.0.0.3", "127.0.0.3", "127.0.0.3"}) {
    callers.emplace_back(from, node.address);
  }
  until([&] { return std::next(callers.begin())->was_cut_off(); });
  listener.sweep(now + Switchboard::time_to_prove);
  CHECK(std::ranges::count_if(callers, &SilentCaller::was_cut_off) == 1);

  listener.sweep(now + Switchboard::time_to_prove + 1s);
  until([&] { return std::ranges::all_of(callers, &SilentCaller::was_cut_off); });
  CHECK_FALSE(member.was_cut_off());
  listener.sweep(now + 31s);
  until([&] { return member.was_cut_off(); });
}

TEST_CASE_FIXTURE(Port, "traffic that has been read leaves no backlog, however much it was") {
  RawPeer& peer = connect(modest);
  for (int round = 0; round < 300; ++round) {
    const Tensor tensor = Tensor::zeros({round % 3 == 0 ? 40'000 : round});
    peer.send({1, Forward{}, {tensor}});
    until([&] { return !requests.empty(); });
    listener.reply(std::exchange(requests, {}).at(0).caller.connection,
                   Parcel({1, Result{}, {tensor}}), now);
    reply_to(peer);
  }
  constexpr std::size_t handshake = 1024;
  until([&] { return backlog() < handshake; });
}

TEST_CASE_FIXTURE(Port, "a backlog closes the connection that made it, and no other") {
  RawPeer& bystander = connect_and_ask(modest);
  RawPeer& culprit = connect_and_ask(greedy);
  SUBCASE("a message of endless frames") { culprit.send_frames(4000); }
  SUBCASE("replies that are not read") {
    listener.reply(requests.back().caller.connection, Parcel({1, Result{}, {of_mebibytes(64)}}),
                   now);
  }
  until([&] { return backlog() > 16 * mebibyte; });
  trim(listener.backlogs(), 16 * mebibyte);
  until([&] { return !culprit.reply() && culprit.was_cut_off(); });
  until([&] { return backlog() < mebibyte; });
  CHECK_FALSE(bystander.was_cut_off());
}

}  // namespace
}  // namespace floret::test
