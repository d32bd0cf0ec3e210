#include "runtime/cluster/steward.hpp"

#include "runtime/base/version.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

/// It answers, but its nodes never finish starting or stopping.
class StuckAgent final : public AgentLink {
public:
  AgentReport report() override { return report_; }
  Survey survey(const std::string&) override { return {}; }
  void spawn(const NodeOrder& order) override { report_.nodes.push_back({order}); }
  void stop(const std::string&) override { report_.nodes.at(0).condition = Condition::stopping; }
  void retry(const std::string&) override {}

private:
  AgentReport report_{.version = std::string(release_version())};
};

TEST_CASE("up and down give up on a node that gets no further, and name it") {
  const ClusterFile cluster{.agents = {{Address::loopback(1)}}};
  const auto dial = [](const Address&) { return std::make_unique<StuckAgent>(); };
  Fleet fleet(cluster, dial, Fleet::Surveys::take);
  Steward steward(cluster, fleet, plan_cluster(cluster, fleet.machines()));
  check_fails(Fault::gone, "127.0.0.1:1: peer: starting", [&] { steward.settle(50ms); });
  check_fails(Fault::gone, "127.0.0.1:1: peer: stopping", [&] { stop_all_nodes(fleet, 50ms); });
}

}  // namespace
}  // namespace floret::test
