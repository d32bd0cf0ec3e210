#include "runtime/cluster/steward.hpp"

#include "runtime/base/version.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

/// What an agent does, for a test to change.
struct Habits {
  NodeReport new_node;
  bool has_full_disk = false;
  int commands = 0;
};

/// It answers, but its nodes never get any further.
class StuckAgent final : public AgentLink {
public:
  explicit StuckAgent(Habits& habits) : habits_(habits) {}

  AgentReport report() override { return report_; }
  Survey survey(const std::string&) override { return {}; }
  void spawn(const NodeOrder& order) override {
    save();
    report_.nodes.emplace_back(habits_.new_node).order = order;
  }
  void stop(const std::string&) override {
    save();
    report_.nodes.at(0).condition = Condition::stopping;
  }
  void retry(const std::string&) override {}

private:
  void save() {
    ++habits_.commands;
    if (habits_.has_full_disk) fail(Fault::internal, "the disk is full");
  }

  Habits& habits_;
  AgentReport report_{.version = std::string(release_version())};
};

struct OneAgent : Habits {
  ClusterFile cluster{.agents = {{Address::loopback(1)}}};
  Fleet fleet{cluster, [this](const Address&) { return std::make_unique<StuckAgent>(*this); },
              Fleet::Surveys::take};
  Steward steward{cluster, fleet, plan_cluster(cluster, fleet.machines())};
};

TEST_CASE_FIXTURE(OneAgent, "up and down give up on a node that gets no further, and name it") {
  check_fails(Fault::gone, "127.0.0.1:1: peer: starting", [&] { steward.settle(50ms); });
  check_fails(Fault::gone, "127.0.0.1:1: peer: stopping", [&] { stop_all_nodes(fleet, 50ms); });
}

TEST_CASE_FIXTURE(OneAgent, "up gives up on a second try that gets no further") {
  new_node = {.condition = Condition::failed, .progress = {.last_error = "no port"}, .restarts = 1};
  check_fails(Fault::gone, "peer: failed: no port", [&] { steward.settle(50ms); });
}

TEST_CASE_FIXTURE(OneAgent,
                  "an agent that refuses is named, and is neither pestered nor given up") {
  const std::vector<std::string> refusal{"127.0.0.1:1 refused a change: the disk is full"};
  has_full_disk = true;
  steward.settle(1h);
  CHECK(commands == 1);
  CHECK(steward.troubles() == refusal);

  has_full_disk = false;
  new_node.condition = Condition::ready;
  steward.settle(1h);
  CHECK(steward.troubles().empty());

  has_full_disk = true;
  stop_all_nodes(fleet, 1h);
  CHECK(fleet.troubles() == refusal);
  CHECK(fleet.machines().at(0).report.nodes.size() == 1);
}

}  // namespace
}  // namespace floret::test
