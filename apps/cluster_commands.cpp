#include <fmt/format.h>

#include "actors/remote_agent.hpp"
#include "apps/cluster_views.hpp"
#include "apps/commands.hpp"
#include "runtime/base/log.hpp"
#include "runtime/cluster/steward.hpp"
#include "runtime/discovery/membership.hpp"

namespace floret {
namespace {

struct Cluster {
  Cluster(const std::filesystem::path& path, Fleet::Surveys surveys)
      : file(ClusterFile::read(path)),
        credentials(Credentials::open(file.credentials, Party::cluster_operator)),
        fleet(file, std::bind_front(connect_to_agent, credentials), surveys) {}

  bool all_answer() const { return fleet.machines().size() == file.agents.size(); }

  ClusterFile file;
  Credentials credentials;
  Fleet fleet;
};

std::string joined(const std::vector<std::string>& parts) {
  return fmt::format("{}", fmt::join(parts, "; "));
}

/// With every agent there, a plan that falls short is the file's fault.
void refuse_a_short_plan(const Cluster& cluster, const Plan& plan) {
  if (plan.shortfalls.empty() || !cluster.all_answer()) return;
  const Error* cause = nullptr;
  for (const Fleet::Member& member : cluster.fleet.members()) {
    if (!member.refusals.empty()) cause = &member.refusals.front();
  }
  if (cause) {
    fail(cause->fault(), "nothing was changed: {} (an agent {})", joined(plan.shortfalls),
         cause->what());
  }
  refuse(
      "nothing was changed: {}. Add an agent, raise max_memory, or save memory with fewer "
      "replicas, \"weights\": \"int8\" or a smaller kv_cache_size",
      joined(plan.shortfalls));
}

void announce(const Cluster& cluster) {
  const std::vector<Address> entrances = cluster.fleet.entrances();
  if (entrances.empty()) return;
  const SwarmKey key = SwarmKey::load(cluster.credentials.swarm_key);
  if (!amend_saved_peers(key, entrances, {})) {
    log::info("this user's saved swarm is another, so clients need --join {} --swarm-key {}",
              to_string(entrances.front()), cluster.credentials.swarm_key.string());
  }
  print(fmt::format("ready {}\n", to_string(entrances.front())));
}

}  // namespace

void run_cluster_up(const ClusterFlags& flags) {
  log::info("asking the agents; the first time, each loads a few blocks to measure its speed");
  Cluster cluster(flags.path, Fleet::Surveys::take);
  const std::vector<Machine> machines = cluster.fleet.machines();
  if (machines.empty() && !flags.watch) {
    fail(Fault::gone, "{}", joined(cluster.fleet.troubles()));
  }
  const Plan plan = plan_cluster(cluster.file, machines);
  refuse_a_short_plan(cluster, plan);
  if (flags.json) {
    print_json(plan_as_json(cluster.file, machines, plan));
  } else {
    print(plan_as_text(cluster.file, machines, plan));
  }
  if (flags.dry_run) {
    if (!plan.shortfalls.empty()) fail(Fault::gone, "{}", joined(plan.shortfalls));
    return;
  }
  for (Steward steward(cluster.file, cluster.fleet, plan);; steward.await_change()) {
    steward.settle(flags.watch ? Duration::max() : flags.timeout);
    const std::vector<std::string> troubles = steward.troubles();
    if (steward.unserved_models().empty()) announce(cluster);
    if (!flags.watch && !troubles.empty()) fail(Fault::gone, "{}", joined(troubles));
    if (!flags.watch) return;
    if (!troubles.empty()) log::warn("{}", joined(troubles));
  }
}

void run_cluster_status(const ClusterFlags& flags) {
  const Cluster cluster(flags.path, Fleet::Surveys::skip);
  if (flags.json) {
    print_json(fleet_as_json(cluster.fleet));
  } else {
    print(fleet_as_text(cluster.fleet));
  }
}

void run_cluster_down(const ClusterFlags& flags) {
  Cluster cluster(flags.path, Fleet::Surveys::skip);
  const std::vector<Address> entrances = cluster.fleet.entrances();
  stop_all_nodes(cluster.fleet, flags.timeout);
  amend_saved_peers(SwarmKey::load(cluster.credentials.swarm_key), {}, entrances);
  if (const auto troubles = cluster.fleet.troubles(); !troubles.empty()) {
    fail(Fault::gone, "not everything has stopped cleanly: {}", joined(troubles));
  }
}

}  // namespace floret
