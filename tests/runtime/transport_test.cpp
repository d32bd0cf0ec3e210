#include "runtime/transport/transport.hpp"

#include <condition_variable>

#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "runtime/base/descriptor_limit.hpp"
#include "runtime/base/files.hpp"
#include "runtime/transport/link.hpp"
#include "runtime/transport/listener.hpp"
#include "runtime/transport/rpc.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

/// Dials a loopback port that it holds, and at which nothing listens. Until its transport starts,
/// no connection is found to have failed.
struct Dialler {
  Dialler() {
    const SocketAddress any = resolve(Address::loopback(0)).at(0);
    REQUIRE(::bind(port.get(), any.get(), any.length) == 0);
    sockaddr_in bound{};
    socklen_t length = sizeof bound;
    REQUIRE(::getsockname(port.get(), reinterpret_cast<sockaddr*>(&bound), &length) == 0);
    address = Address::loopback(ntohs(bound.sin_port));
  }

  Endpoint new_node() const { return {address, Identity().id()}; }

  void start() {
    transport.start({.on_loss = [this](const Endpoint& node, const std::string& cause) {
      const std::lock_guard lock(mutex);
      losses[node] = cause;
      lost.notify_all();
    }});
  }

  std::string loss_of(const Endpoint& node) {
    std::unique_lock lock(mutex);
    REQUIRE(lost.wait_for(lock, 1min, [&] { return losses.contains(node); }));
    return losses.extract(node).mapped();
  }

  Descriptor port{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  Address address;
  Parcel ping{Message{1, Ping{}}};
  SwarmKey key{random_key()};
  Identity self;
  std::mutex mutex;
  std::condition_variable lost;
  std::map<Endpoint, std::string> losses;
  Transport transport{key, self};
};

TEST_CASE("a member may open 65,536 files, or as many as the hard limit allows") {
  rlimit limit{};
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &limit) == 0);
  limit.rlim_cur = 256;
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
  allow_many_descriptors();
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &limit) == 0);
  CHECK(limit.rlim_cur == std::min<rlim_t>(limit.rlim_max, 65'536));
}

TEST_CASE_FIXTURE(Dialler, "a process makes 1,024 connections, of which 768 to hand steps on") {
  allow_many_descriptors();
  std::vector<Endpoint> dialled;
  while (dialled.size() < 768) transport.send_if_linked(dialled.emplace_back(new_node()), ping);
  const Endpoint next_hop = new_node();
  CHECK_FALSE(transport.send_if_linked(next_hop, ping));
  while (dialled.size() < 1024) transport.send(dialled.emplace_back(new_node()), ping);
  const Endpoint one_more = new_node();
  transport.send(one_more, ping);

  start();
  CHECK(loss_of(next_hop) == "this process has too many connections");
  CHECK(loss_of(one_more) == "this process has too many connections");
  for (const Endpoint& node : dialled)
    REQUIRE(loss_of(node) == "nothing accepts connections there");
  transport.send(one_more, ping);
  CHECK(loss_of(one_more) == "nothing accepts connections there");
}

TEST_CASE_FIXTURE(Dialler, "65,536 requests may await their replies, and a reply makes room") {
  Rpc rpc(transport);
  const Endpoint node = new_node();
  std::vector<RequestId> answered;
  const auto call = [&] {
    return rpc.call(node, {0, InfoRequest{}}, 1h,
                    [&](const Message& reply) { answered.push_back(reply.id); });
  };
  const RequestId first = call();
  for (int i = 1; i < 65'536; ++i) call();
  check_fails(Fault::busy, "65536 requests await their replies", call);

  rpc.events().on_reply(node, {first, Result{}});
  CHECK(answered == std::vector{first});
  CHECK_NOTHROW(call());
  check_fails(Fault::busy, "65536 requests await their replies", call);
}

TEST_CASE_FIXTURE(Dialler, "a node for which too much is unsent has stopped reading") {
  zmq::context_t context;
  Link link(context, new_node(), key, self, Time{});
  int sent = 0;  // The socket takes a few before any has to wait.
  for (; !link.loss() && sent < 2 * 4096; ++sent) link.send(ping, Time{});
  CHECK(sent >= 4096);
  CHECK(link.loss() == "it has stopped reading");
}

TEST_CASE_FIXTURE(Dialler, "beyond 4 GiB unsent in all, a client gives up its fullest connection" *
                               doctest::test_suite("long")) {
  REQUIRE(::listen(port.get(), 16) == 0);  // Nothing is ever read there.
  const Parcel twenty({1, Result{}, {Tensor::zeros({20, 1 << 18})}});
  const auto node_owed = [&](int mebibytes) {
    const Endpoint node = new_node();
    for (int i = 0; i < mebibytes / 20; ++i) transport.send(node, twenty);
    return node;
  };
  // The first goes, and then the rest are just within the limit.
  const Endpoint fullest = node_owed(1020);
  const std::array others{node_owed(1000), node_owed(1000), node_owed(1000), node_owed(1000)};
  const Endpoint least = node_owed(80);
  start();
  CHECK(loss_of(fullest) == "too much is waiting in the connection");
  for (const Endpoint& node : others) CHECK(loss_of(node) == "it has not answered for 3 s");
  CHECK(loss_of(least) == "it has not answered for 3 s");
}

TEST_CASE_FIXTURE(Dialler, "a node that owes a reply is pinged, or its link would close as idle") {
  Rpc rpc(transport);
  const Endpoint node = new_node();
  start();
  rpc.call(node, {0, InfoRequest{}}, 1h, [](const Message&) {});
  // Each dial fails, which shows that something was sent.
  CHECK(loss_of(node) == "nothing accepts connections there");
  rpc.events().on_tick(Clock::now() + 10s);
  CHECK(loss_of(node) == "nothing accepts connections there");
}

// listener_test.cpp sets smaller ones.
TEST_CASE("a node's port has the documented limits") {
  const PortLimits usual;
  CHECK(usual.connections == 4096);
  CHECK(usual.connections_of_one == 1024);
  CHECK(usual.strangers == 512);
  CHECK(Switchboard::time_to_prove == 10s);
}

}  // namespace
}  // namespace floret::test
