#include "tests/actors/test_swarm.hpp"

#include <algorithm>
#include <cmath>
#include <thread>

#include <nlohmann/json.hpp>

#include "actors/local_node_inside.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/base/text.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

std::string chosen_nodes() { return environment("FLORET_NODES").value_or("tuned"); }

}  // namespace

Tensor random_tensor(const Shape& shape, unsigned seed) {
  Tensor tensor(DType::f32, shape);
  std::mt19937 random(seed);
  std::ranges::generate(tensor.floats(), [&] { return std::normal_distribution<float>()(random); });
  return tensor;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(a.bytes(), b.bytes());
}

bool nodes_are_exact() { return chosen_nodes() == "tuned"; }

bool same_output(const Tensor& a, const Tensor& b) {
  if (nodes_are_exact()) return same_bits(a, b);
  return std::ranges::equal(a.floats(), b.floats(),
                            [](float x, float y) { return std::fabs(x - y) <= 1e-3; });
}

void wait_until(const std::function<bool()>& condition) {
  const Time deadline = Clock::now() + 1min;
  while (!condition()) {
    if (Clock::now() > deadline) FAIL("the condition never came true");
    std::this_thread::sleep_for(5ms);
  }
}

void TestNode::crash(const std::string& path) {
  if (!node) return;
  const caf::scoped_actor self(node->inside().watcher->system());
  auto victim = caf::actor_cast<caf::actor>(node->inside().node);
  for (const std::string_view name : split(path, "/")) {
    self->request(victim, caf::infinite, msg::children_v)
        .receive(
            [&](const Box<Children>& children) {
              const auto child = children->find(std::string(name));
              if (child == children->end()) FAIL("no actor named " << path);
              victim = child->second;
            },
            [](const caf::error&) { FAIL("a supervisor did not answer"); });
  }
  caf::anon_send_exit(victim, caf::exit_reason::kill);
  self->wait_for(victim);
}

TestSwarm::TestSwarm() : membership_{SwarmKey::load_or_create(folder_.path() / "key")} {}

TestNode& TestSwarm::start(const std::string& blocks, const std::string& settings) {
  const std::filesystem::path state = folder_.path() / std::to_string(nodes_.size());
  std::string join;
  for (const TestNode& other : nodes_) {
    if (other.node) join = fmt::format(R"("{}")", to_string(other.endpoint.address));
  }
  nlohmann::json config = nlohmann::json::parse(fmt::format(
      R"({{"model": "{}", "blocks": "{}", "listen": "127.0.0.1:0", "join": [{}], "threads": 1,
           "swarm_key": "{}", "state_dir": "{}", "prefix_cache": "{}" {} {}}})",
      fixture("llama").string(), blocks, join, (folder_.path() / "key").string(), state.string(),
      prefix_cache ? "on" : "off", settings.empty() ? "" : ",", settings));
  const bool is_on_gpu = chosen_nodes() == "cuda";
  config.emplace("device", is_on_gpu ? "cuda:0" : "cpu");
  config.emplace("kernels", is_on_gpu ? "libtorch" : chosen_nodes());
  TestNode& started = nodes_.emplace_back();
  const auto ready = started.node.emplace(system_, config.dump()).next_ready();
  if (!ready) fail(Fault::internal, "the node stopped");
  started.endpoint = {ready->address, Identity::load_or_create(state / "identity.key").id()};
  membership_.peers.push_back(ready->address);
  return started;
}

TestNode& TestSwarm::node_of(const Leg& leg) {
  return *std::ranges::find(nodes_, leg.node.record.endpoint, &TestNode::endpoint);
}

const std::shared_ptr<Swarm>& TestSwarm::client() {
  if (!client_) client_ = std::make_shared<Swarm>(membership_, Identity(), options);
  return client_;
}

const ModelCard& TestSwarm::model() {
  if (!model_) model_ = info(nodes_.front()).record.model;
  if (!model_) fail(Fault::internal, "the node has no model");
  return *model_;
}

Message TestSwarm::call(const TestNode& node, Message request) {
  return client()->rpc().call(node.endpoint, std::move(request), 1min).get();
}

NodeInfo TestSwarm::info(const TestNode& node) {
  const Message reply = call(node, {0, InfoRequest{}});
  reply.throw_if_failure();
  return std::get<NodeInfo>(reply.body);
}

}  // namespace floret::test
