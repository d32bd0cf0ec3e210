#include <atomic>

#include "runtime/discovery/directory.hpp"
#include "tests/actors/test_swarm.hpp"
#include "tests/support/raw_peer.hpp"

namespace floret::test {
namespace {

Message await_reply(RawPeer& peer) {
  std::optional<Message> reply;
  wait_until([&] { return (reply = peer.reply()).has_value(); });
  return reply.value_or(Message{});
}

Packet info_request() { return Parcel({1, InfoRequest{}}).frames; }

}  // namespace

TEST_CASE("a connection without the swarm key is cut off unanswered") {
  TestSwarm swarm;
  const Endpoint node = swarm.start("0:4").endpoint;
  for (const auto& key : {std::optional(SwarmKey(random_key())), std::optional<SwarmKey>()}) {
    RawPeer outsider(node, key, make_credential(Identity(), node.id));
    outsider.send(info_request());
    wait_until([&] { return outsider.was_cut_off(); });
    CHECK_FALSE(outsider.has_reply());
  }
}

TEST_CASE("a member that does not prove its own key is not heard") {
  TestSwarm swarm;
  const Endpoint node = swarm.start("0:4").endpoint;
  RawPeer borrower(node, swarm.membership().key, make_credential(Identity(), Identity().id()));
  RawPeer member(node, swarm.membership().key, make_credential(Identity(), node.id));
  borrower.send(info_request());
  for (int round = 0; round < 20; ++round) {
    member.send(info_request());
    CHECK(await_reply(member).as<NodeInfo>() != nullptr);
  }
  CHECK_FALSE(borrower.has_reply());
}

TEST_CASE("the DHT shows an outsider nothing") {
  TestSwarm swarm;
  const Address address = swarm.start("0:4").endpoint.address;
  Dht outsider(SwarmKey(random_key()), {}, std::nullopt);
  Dht member(swarm.membership().key, {}, std::nullopt);
  outsider.meet(address);
  member.meet(address);
  wait_until([&] { return read_records(member).size() == 1; });
  CHECK(read_records(outsider).empty());
  CHECK_FALSE(outsider.heard_since(Time{}));
}

TEST_CASE("a bad message gets a typed error or is dropped, and the node serves on") {
  TestSwarm swarm;
  const TestNode& node = swarm.start("0:2");
  RawPeer peer(node.endpoint, swarm.membership().key,
               make_credential(Identity(), node.endpoint.id));
  const std::string digest = swarm.model().digest;
  const Forward forward{digest, {0, 2}, {3}};
  const Tensor good = random_tensor({3, width}, 1);
  const auto is_refused = [&](const Packet& packet, Fault fault, std::string_view naming) {
    peer.send(packet);
    check_fails(fault, naming, [&] { await_reply(peer).throw_if_failure(); });
  };
  const auto packet = [](const Body& body, const std::vector<Tensor>& tensors) {
    return Parcel({7, body, tensors}).frames;
  };

  for (const Packet& noise : {Packet{""}, Packet{"noise"}, Packet(40, std::string(99, '\xFF'))}) {
    peer.send(noise);
  }
  is_refused(packet(forward, {random_tensor({3, width + 1}, 1)}), Fault::mistake, "[3, 84]");
  is_refused(packet(forward, {}), Fault::mistake, "tensors");
  is_refused(packet(Forward{digest, {0, 9}, {3}}, {good}), Fault::mistake, "0:9");
  is_refused(packet(Forward{digest, {1, 3}, {3}}, {good}), Fault::gone, "serves blocks 0:2");
  is_refused(packet(Forward{"other", {0, 2}, {3}}, {good}), Fault::gone, "other");
  is_refused(packet(Result{}, {}), Fault::mistake, "not a request");
  is_refused({packet(forward, {good})[0], "short"}, Fault::mistake, "5 bytes");
  is_refused({encode_envelope({7, forward, {{DType::f32, {1 << 30, width}}}, true})},
             Fault::mistake, "limit");

  peer.send(Packet{info_request()[0], std::string(4U << 20U, 'x')});
  wait_until([&] { return peer.was_cut_off(); });
  CHECK(swarm.call(node, {0, forward, {good}}).tensors.at(0).shape() == good.shape());
}

namespace {

/// A node that has answered 1,024 peers.
struct FullNode {
  FullNode() {
    // A peer counts for a minute after it has hung up, so a few connections at a time will do.
    constexpr std::size_t at_once = 32;
    for (std::size_t first = 0; first < served.size(); first += at_once) {
      std::list<RawPeer> peers;
      for (const Identity& identity : std::span(served).subspan(first, at_once)) {
        peers.emplace_back(node, swarm.membership().key, identity).send(info_request());
      }
      for (RawPeer& peer : peers) REQUIRE(await_reply(peer).as<NodeInfo>() != nullptr);
    }
  }

  Message ask_as(const Identity& identity) const {
    RawPeer peer(node, swarm.membership().key, identity);
    peer.send(info_request());
    return await_reply(peer);
  }

  TestSwarm swarm;
  Endpoint node = swarm.start("0:4").endpoint;
  std::vector<Identity> served = std::vector<Identity>(1024);
  Time began = Clock::now();
};

}  // namespace

TEST_CASE_FIXTURE(FullNode, "a node serves 1,024 peers, and tells another that it is busy") {
  check_fails(Fault::busy, "a node serves 1024 peers",
              [&] { ask_as(Identity()).throw_if_failure(); });
  CHECK(ask_as(served.front()).as<NodeInfo>() != nullptr);
}

TEST_CASE_FIXTURE(FullNode,
                  "a peer that has idled for a minute gives way" * doctest::test_suite("long")) {
  while (ask_as(Identity()).as<NodeInfo>() == nullptr) {
    REQUIRE(Clock::now() - began < 2min);
    std::this_thread::sleep_for(250ms);
  }
  CHECK(Clock::now() - began >= 1min);
}

TEST_CASE("a small message passes a large one on the same connection") {
  const SwarmKey key(random_key());
  const Identity identity;
  const Tensor large = random_tensor({2048, 1024}, 1);
  std::vector<Message> received;
  std::atomic<int> count = 0;
  Transport receiver(key, identity);
  const Endpoint endpoint{Address::loopback(receiver.listen(Address::loopback(0), 1)),
                          identity.id()};
  Transport sender(key, Identity());
  sender.start({});
  sender.send(endpoint, Parcel({1, Result{}, {large}}));
  sender.send(endpoint, Parcel({2, Result{}}));
  receiver.start({.on_request = [&](const Caller&, Message message, const Permit&) {
    received.push_back(std::move(message));
    ++count;
  }});
  wait_until([&] { return count == 2; });
  CHECK(received[0].id == 2);
  CHECK(same_bits(received[1].tensors.at(0), large));
}

}  // namespace floret::test
