#include <random>

#include "runtime/base/version.hpp"
#include "runtime/cluster/forecast.hpp"
#include "runtime/cluster/rollout.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

using nlohmann::json;
using Texts = std::vector<std::string>;

constexpr int depth = 8;

/// Agents a, b, c… whose nodes take 10 bytes a block, and start and stop in one round.
class Imagined {
public:
  struct Size {
    int blocks;
    double speed = 100;
  };

  Imagined(int replicas, const std::vector<Size>& sizes) {
    cluster.services.push_back({NodeKind::blocks, "m", replicas, depth, {}, {{"model", "m"}}});
    for (const auto& [blocks, speed] : sizes) {
      const AgentEntry entry{{std::string(1, static_cast<char>('a' + machines.size())), 1},
                             10 * blocks};
      cluster.agents.push_back(entry);
      machines.push_back(
          {entry, {}, {{"m", {"digest", depth, {0, 8}, {0, 9}, {0, 10}, speed}}, {"e", {}}}});
    }
  }

  Service& model() { return cluster.services.front(); }
  Plan plan() const { return plan_cluster(cluster, machines); }

  /// Carries a plan out, and says whether the model was served all along.
  bool up() {
    const Plan wanted = plan();
    bool was_served = true;
    for (int round = 0;; ++round) {
      REQUIRE(round < 100);
      const Steps steps = next_steps(wanted, machines);
      if (steps.is_settled) return was_served;
      for (const Seat& seat : steps.stop) stop(seat);
      was_served = was_served && is_served("m", machines);
      for (const Seat& seat : steps.start) start(seat);
    }
  }

  Texts nodes(NodeKind kind = NodeKind::blocks) const {
    Texts all;
    for (const Machine& machine : machines) {
      for (const NodeReport& node : machine.report.nodes) {
        if (node.order.kind == kind)
          all.push_back(machine.entry.address.host + to_string(node.order.blocks));
      }
    }
    return all;
  }

  ClusterFile cluster;
  std::vector<Machine> machines;
  std::uint32_t started = 0;
  Condition fate = Condition::ready;

private:
  Machine& machine_of(const Seat& seat) {
    return *std::ranges::find(machines, seat.agent, address_of);
  }
  static Address address_of(const Machine& machine) { return machine.entry.address; }

  void start(Seat seat) {
    seat.order.serial = ++started;
    const NodeProgress progress{.weights = json::parse(seat.order.config).value("weights", "")};
    machine_of(seat).report.nodes.push_back({seat.order, fate, progress});
    const Gpus& gpus = seat.order.gpus;
    CHECK(machine_of(seat).promised(gpus) <= machine_of(seat).budget(gpus));
  }

  void stop(const Seat& seat) {
    std::erase_if(machine_of(seat).report.nodes,
                  [&](const NodeReport& node) { return node.order.serial == seat.order.serial; });
  }
};

TEST_CASE("blocks go to the fastest agents, as many as fit") {
  Imagined cluster(1, {{8, 50}, {5, 200}, {8, 100}});
  cluster.up();
  CHECK(cluster.nodes() == Texts{"b0:5", "c5:8"});
  CHECK(cluster.nodes(NodeKind::peer).size() == 3);
  CHECK(forecast_tokens_per_second(cluster.plan(), cluster.machines, "m") ==
        doctest::Approx(1 / (5 / 200.0 + 3 / 100.0 + 2 * seconds_per_hop)));
}

TEST_CASE("the planner completes the file's own nodes, within num_blocks") {
  Imagined cluster(1, {{8}, {8}, {8, 200}});
  cluster.model().pins = {{{"a", 1}, {2, 5}}};
  cluster.model().most_blocks = 3;
  cluster.up();
  CHECK(cluster.nodes() == Texts{"a2:5", "b6:8", "c0:2", "c5:6"});
  cluster.model().pins = {{{"a", 1}, {2, 9}}};
  check_fails(Fault::mistake, "no blocks 2:9", [&] { cluster.plan(); });
}

TEST_CASE("a node on GPUs is planned with their memory, and takes none of the machine's") {
  Imagined cluster(1, {{8, 200}, {8, 100}});
  Machine& machine = cluster.machines.front();
  machine.entry.max_memory.reset();
  machine.report.gpu_memory = {25, 1000, 40};
  machine.surveys.at("m").gpus = {0, 2};
  cluster.up();
  CHECK(cluster.nodes() == Texts{"a0:5", "b5:8"});
  CHECK((machine.promised({2}) == 50 && machine.promised({1}) == 0 && machine.promised() == 0));

  SUBCASE("a change that leaves no room beside the old node stops that first") {
    cluster.model().settings["weights"] = "int8";
    CHECK_FALSE(cluster.up());
    CHECK(cluster.nodes() == Texts{"a0:5", "b5:8"});
  }
  SUBCASE("max_memory lowers that budget, but cannot raise it beyond what was free") {
    machine.entry.max_memory = 30;
    CHECK(machine.budget({0, 2}) == 30);
    machine.entry.max_memory = 3000;
    CHECK(machine.budget({0, 2}) == 65);
  }
}

TEST_CASE("two models on one agent have the same GPUs, or none in common") {
  Imagined cluster(1, {{100, 200}, {100}});
  cluster.cluster.services.push_back({NodeKind::blocks, "n", 1, depth, {}, {{"model", "n"}}});
  for (Machine& machine : cluster.machines) machine.surveys["n"] = machine.surveys.at("m");
  Machine& machine = cluster.machines.front();
  machine.report.gpu_memory = {100, 100, 100};
  machine.surveys.at("m").gpus = {0, 1};
  machine.surveys.at("n").blocks_per_second = 1000;
  const auto agent_of_second = [&](const Gpus& gpus) {
    machine.surveys.at("n").gpus = gpus;
    const Plan plan = cluster.plan();
    CHECK(plan.shortfalls.empty());
    return plan.seats.back().agent.host;
  };
  CHECK(agent_of_second({1, 0}) == "a");
  CHECK(agent_of_second({2}) == "a");
  CHECK(agent_of_second({0, 1, 2}) == "b");
  CHECK(agent_of_second({1, 2}) == "b");

  SUBCASE("the file places it there") {
    cluster.model().pins = cluster.cluster.services.back().pins = {{{"a", 1}, {0, depth}}};
  }
  SUBCASE("there is no other agent") { cluster.machines.pop_back(); }
  const Texts shortfalls = cluster.plan().shortfalls;
  REQUIRE_FALSE(shortfalls.empty());
  CHECK(
      shortfalls.front().starts_with("on a:1, n would use cuda:1,cuda:2 and m uses cuda:0,cuda:1"));
}

TEST_CASE("a plan that falls short says by how much") {
  CHECK(Imagined(1, {{3}, {2}}).plan().shortfalls ==
        Texts{"30 B is lacking for 3 of the 8 blocks to host of m"});
}

TEST_CASE("whatever fits is placed, and a second plan changes nothing") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same cases every time
  const auto draw = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<Imagined::Size> sizes(draw(6));
    int room = 0;
    for (auto& size : sizes) {
      size = {draw(depth), 1.0 * draw(300)};
      room += size.blocks;
    }
    Imagined cluster(1, sizes);
    for (const int replicas : {draw(3), draw(3)}) {
      CAPTURE(trial);
      cluster.model().replicas = replicas;
      REQUIRE(cluster.plan().shortfalls.empty() == (room >= replicas * depth));
      if (room < replicas * depth) continue;
      cluster.up();
      CHECK(is_served("m", cluster.machines));
      const Difference difference = compare(cluster.plan(), cluster.machines);
      CHECK(difference.missing.size() + difference.obsolete.size() == 0);
    }
  }
}

TEST_CASE("a change keeps the model served, given a replica or room") {
  const auto stays_served = [](Imagined cluster, const char* key) {
    cluster.up();
    const Texts before = cluster.nodes();
    cluster.model().settings[key] = "another";
    const bool was_served = cluster.up();
    CHECK(cluster.nodes() == before);
    CHECK(compare(cluster.plan(), cluster.machines).missing.empty());
    return was_served;
  };
  for (const char* key : {"kv_cache_size", "weights"}) {
    CHECK(stays_served(Imagined(2, {{4}, {4}, {4}, {4}}), key));
    CHECK(stays_served(Imagined(1, {{16}}), key));
    CHECK_FALSE(stays_served(Imagined(1, {{4}, {4}}), key));
  }
}

TEST_CASE("a change whose nodes fail stops after the first") {
  Imagined cluster(3, {{8}, {8}, {8}});
  cluster.up();
  cluster.model().settings["threads"] = 2;
  cluster.fate = Condition::failed;
  CHECK(cluster.up());
  CHECK(compare(cluster.plan(), cluster.machines).obsolete.size() == 2);
}

TEST_CASE("a lost agent's blocks move, its experts are awaited, and its return leaves no surplus") {
  Imagined cluster(1, {{4, 900}, {4, 200}, {4, 100}});
  cluster.cluster.services.push_back(
      {NodeKind::experts, "e", 1, 1, {{{"a", 1}, {0, 1}}}, {{"num_experts", 1}}});
  cluster.up();
  cluster.cluster.services.back().pins.clear();
  REQUIRE(cluster.nodes(NodeKind::experts) == Texts{"a0:1"});
  const Machine lost = cluster.machines.front();
  cluster.machines.erase(cluster.machines.begin());
  cluster.up();
  CHECK(cluster.nodes() == Texts{"b4:8", "c0:4"});
  CHECK(cluster.nodes(NodeKind::experts).empty());
  cluster.cluster.agents.erase(cluster.cluster.agents.begin());
  cluster.up();
  CHECK(cluster.nodes(NodeKind::experts).size() == 1);

  cluster.machines.push_back(lost);
  cluster.cluster.agents.push_back(lost.entry);
  CHECK(cluster.up());
  CHECK(cluster.nodes() == Texts{"b4:8", "a0:4"});
  CHECK(cluster.nodes(NodeKind::experts) == Texts{"a0:1"});
}

TEST_CASE("untrained experts never start in place of trained ones") {
  Imagined cluster(1, {{8, 900}, {8}});
  Service& experts = cluster.cluster.services.emplace_back(
      Service{NodeKind::experts, "e", 1, 1, {}, {{"num_experts", 1}, {"checkpoint_dir", "/e"}}});
  for (Machine& machine : cluster.machines) machine.surveys.at("e").full = {.fixed = 10};
  cluster.machines.front().surveys.at("e").has_checkpoints = true;

  SUBCASE("a model would like their room") {
    cluster.up();
    CHECK(cluster.nodes(NodeKind::experts) == Texts{"a0:1"});
    CHECK(cluster.nodes() == Texts{"a0:7", "b7:8"});
  }
  SUBCASE("their machine is off when the cluster starts") {
    cluster.machines.erase(cluster.machines.begin());
    cluster.machines.front().entry.max_memory = 1000;
    CHECK(cluster.plan().shortfalls.at(0).starts_with("no new experts e start while an agent is"));
    cluster.up();
    CHECK(cluster.nodes(NodeKind::experts).empty());
  }
  SUBCASE("their machine has no room for them, or cannot be surveyed") {
    cluster.machines.back().entry.max_memory = 1000;
    SUBCASE("no room") { cluster.machines.front().entry.max_memory = 5; }
    SUBCASE("no survey") { cluster.machines.front().surveys.erase("e"); }
    CHECK(cluster.plan().shortfalls.back().starts_with("no new experts e start while a:1 "));
    cluster.up();
    CHECK(cluster.nodes(NodeKind::experts).empty());
  }
  SUBCASE("their machine refuses their new settings while they run") {
    experts.settings.erase("checkpoint_dir");
    cluster.up();
    experts.settings["threads"] = 2;
    cluster.machines.front().surveys.erase("e");
    CHECK(cluster.plan().shortfalls.at(0).starts_with("no new experts e start while a:1 cannot"));
    cluster.up();
    CHECK(cluster.nodes(NodeKind::experts) == Texts{"a0:1"});
  }
}

TEST_CASE("a plan that falls short takes nothing out of service") {
  Imagined cluster(1, {{4}, {4}});
  cluster.up();
  cluster.model().name = "a misspelt model";
  CHECK(cluster.up());
  CHECK(cluster.nodes() == Texts{"a0:4", "b4:8"});
}

TEST_CASE("replicas of half a model give way to the whole of it") {
  Imagined cluster(2, {{4}, {4}, {4}, {4}});
  cluster.up();
  REQUIRE(cluster.nodes() == Texts{"a0:4", "b4:8", "c0:4", "d4:8"});
  cluster.machines = {cluster.machines[0], cluster.machines[2]};
  cluster.up();
  CHECK(cluster.nodes() == Texts{"a0:4", "c4:8"});
}

TEST_CASE("an agent of another protocol is named, and fields of a later release are passed over") {
  check_fails(Fault::internal, "Floret 9.0.0 (protocol 77)", [] {
    from_text<AgentReport>(R"({"protocol": 77, "version": "9.0.0", "nodes": 1})");
  });
  const json later{{"protocol", protocol_version}, {"cores", 3}, {"novelty", true}};
  CHECK(from_text<AgentReport>(later.dump()).cores == 3);
}

}  // namespace
}  // namespace floret::test
