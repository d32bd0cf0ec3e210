#pragma once

#include <functional>
#include <list>
#include <string>

#include "actors/local_node.hpp"
#include "runtime/remote/remote_blocks.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {

using namespace std::chrono_literals;

/// Of the `llama` fixture.
constexpr int depth = 4;
constexpr int width = 84;

Tensor random_tensor(const Shape& shape, unsigned seed);
bool same_bits(const Tensor& a, const Tensor& b);
/// Not when FLORET_NODES is `libtorch` or `cuda`; see scripts/lib/arithmetic.py.
bool nodes_are_exact();
/// The same bits if the nodes are exact, and otherwise within 1e-3.
bool same_output(const Tensor& a, const Tensor& b);
/// Fails the test if the condition has not come true within a minute.
void wait_until(const std::function<bool()>& condition);

struct TestNode {
  std::optional<LocalNode> node;
  Endpoint endpoint;

  /// Kills an actor, given as "device" or "block 1/forward 1", and waits until it has died.
  void crash(const std::string& path);
  /// As on SIGTERM. It does not wait.
  void drain() const {
    if (node) node->stop();
  }
  /// Without draining.
  void stop() { node.reset(); }
};

/// Node actors in this process, on real sockets and CAF's real scheduler, and one client of them.
class TestSwarm {
public:
  TestSwarm();

  /// `settings` are further members of the JSON config.
  TestNode& start(const std::string& blocks, const std::string& settings = "");
  /// The node that runs this leg.
  TestNode& node_of(const Leg& leg);

  const Membership& membership() const { return membership_; }
  const std::shared_ptr<Swarm>& client();
  const ModelCard& model();
  RemoteBlocks blocks(BlockRange range = {0, depth}) { return {client(), model(), range}; }

  Message call(const TestNode& node, Message request);
  NodeInfo info(const TestNode& node);

  ClientOptions options;
  /// Off, so that a test which runs an input twice computes it twice.
  bool prefix_cache = false;

private:
  TemporaryFolder folder_;
  Membership membership_;
  ActorSystem system_;
  std::list<TestNode> nodes_;
  std::shared_ptr<Swarm> client_;
  std::optional<ModelCard> model_;
};

}  // namespace floret::test
