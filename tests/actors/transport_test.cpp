#include <atomic>

#include <zmq_addon.hpp>

#include "runtime/discovery/directory.hpp"
#include "runtime/transport/sockets.hpp"
#include "runtime/wire/credential.hpp"
#include "tests/actors/test_swarm.hpp"

namespace floret::test {
namespace {

/// A connection that sends whatever it is told to.
class RawPeer {
public:
  RawPeer(const Endpoint& node, const std::optional<SwarmKey>& key, const std::string& credential)
      : socket_(context_, zmq::socket_type::dealer), monitor_(context_, zmq::socket_type::pair) {
    socket_.set(zmq::sockopt::routing_id, credential);
    socket_.set(zmq::sockopt::linger, 0);
    socket_.set(zmq::sockopt::reconnect_ivl, -1);
    if (key) {
      set_key(socket_, ZMQ_CURVE_SERVERKEY, curve_key_of(node.id).value_or(Key{}));
      set_key(socket_, ZMQ_CURVE_PUBLICKEY, key->member_keys().public_key);
      set_key(socket_, ZMQ_CURVE_SECRETKEY, key->member_keys().secret_key);
    }
    zmq_socket_monitor(socket_.handle(), "inproc://monitor", ZMQ_EVENT_DISCONNECTED);
    monitor_.connect("inproc://monitor");
    socket_.connect(prepare_for(socket_, node.address));
  }
  RawPeer(const RawPeer&) = delete;
  RawPeer& operator=(const RawPeer&) = delete;
  ~RawPeer() { zmq_socket_monitor(socket_.handle(), nullptr, 0); }

  void send(const Packet& packet) {
    std::vector<zmq::const_buffer> frames;
    for (const std::string& frame : packet) frames.push_back(zmq::buffer(frame));
    zmq::send_multipart(socket_, frames, zmq::send_flags::dontwait);
  }

  Message receive() {
    wait_until([&] { return has_reply(); });
    return Assembler().add(receive_packet(socket_).value_or(Packet{})).value_or(Message{});
  }

  bool has_reply() { return has_input(socket_); }
  bool was_cut_off() { return has_input(monitor_); }

private:
  zmq::context_t context_;
  zmq::socket_t socket_;
  zmq::socket_t monitor_;
};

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
    CHECK(member.receive().as<NodeInfo>() != nullptr);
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
    check_fails(fault, naming, [&] { peer.receive().throw_if_failure(); });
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

  peer.send({info_request()[0], std::string(4U << 20U, 'x')});
  wait_until([&] { return peer.was_cut_off(); });
  CHECK(swarm.call(node, {0, forward, {good}}).tensors.at(0).shape() == good.shape());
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

TEST_CASE("no more requests are read while every handler is at work") {
  const SwarmKey key(random_key());
  const Identity identity;
  std::mutex mutex;
  std::vector<Permit> held;
  std::size_t most_held = 0;
  Transport receiver(key, identity);
  const Endpoint endpoint{Address::loopback(receiver.listen(Address::loopback(0), 3)),
                          identity.id()};
  receiver.start({.on_request = [&](const Caller&, const Message&, Permit permit) {
    const std::lock_guard lock(mutex);
    held.push_back(std::move(permit));
    most_held = std::max(most_held, held.size());
  }});
  Transport sender(key, Identity());
  sender.start({});
  for (int i = 0; i < 30; ++i) sender.send(endpoint, Parcel({1, InfoRequest{}}));
  for (int round = 0; round < 10; ++round) {
    wait_until([&] {
      const std::lock_guard lock(mutex);
      return held.size() >= 3 && !std::exchange(held, {}).empty();
    });
  }
  CHECK(most_held == 3);
}

}  // namespace floret::test
