#include "runtime/cluster/steward.hpp"

#include <algorithm>
#include <thread>

#include "runtime/base/log.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr Duration between_steps = 100ms;
constexpr Duration between_looks = 500ms;
constexpr std::size_t peers_in_an_order = 8;

void stop(Fleet& fleet, const Address& agent, const NodeOrder& order) {
  fleet.command(agent, [&](AgentLink& link) { link.stop(order.name()); });
}

}  // namespace

Steward::Steward(const ClusterFile& cluster, Fleet& fleet, Plan plan)
    : cluster_(cluster), fleet_(fleet), plan_(std::move(plan)), news_(fleet.machines()) {
  // Whoever runs `up` again has most likely just mended something.
  for (const Machine& machine : fleet.machines()) {
    for (const NodeReport& node : machine.report.nodes) {
      if (node.condition != Condition::failed) continue;
      fleet.command(machine.entry.address, [&](AgentLink& link) { link.retry(node.order.name()); });
    }
  }
}

void Steward::settle() {
  for (;; std::this_thread::sleep_for(between_steps)) {
    if (is_watching_) fleet_.call_the_absent();
    if (fleet_.refresh()) plan_again();
    const std::vector<Machine> machines = fleet_.machines();
    news_.tell(machines);
    const Steps steps = next_steps(plan_, machines);
    if (steps.is_settled) return;
    take(steps);
  }
}

void Steward::await_change() {
  is_watching_ = true;
  const auto settled = node_names();
  for (;; std::this_thread::sleep_for(between_looks)) {
    fleet_.call_the_absent();
    if (fleet_.refresh()) break;
    news_.tell(fleet_.machines());
    if (node_names() != settled) {
      fail(Fault::busy, "another command has changed the cluster, so this one stops watching");
    }
  }
  plan_again();
}

void Steward::plan_again() {
  plan_ = plan_cluster(cluster_, fleet_.machines(),
                       is_watching_ ? AbsentExperts::await : AbsentExperts::replace);
}

void Steward::take(const Steps& steps) {
  if (steps.drops_coverage) {
    log::warn(
        "there is neither a replica nor room for new nodes beside the old, so clients must wait");
  }
  for (const Seat& seat : steps.stop) stop(fleet_, seat.agent, seat.order);
  for (const Seat& seat : steps.start) start(seat);
}

void Steward::start(Seat seat) {
  NodeOrder& order = seat.order;
  order.serial = 1;
  for (const Machine& machine : fleet_.machines()) {
    for (const NodeReport& node : machine.report.nodes) {
      order.serial = std::max(order.serial, node.order.serial + 1);
    }
  }
  order.peers.clear();
  for (const Address& peer : fleet_.entrances()) {
    if (order.peers.size() < peers_in_an_order) order.peers.push_back(to_string(peer));
  }
  fleet_.command(seat.agent, [&](AgentLink& link) { link.spawn(order); });
}

std::set<std::pair<Address, std::string>> Steward::node_names() const {
  std::set<std::pair<Address, std::string>> names;
  for (const Machine& machine : fleet_.machines()) {
    for (const NodeReport& node : machine.report.nodes) {
      names.emplace(machine.entry.address, node.order.name());
    }
  }
  return names;
}

std::vector<std::string> Steward::troubles() const {
  std::vector<std::string> found = fleet_.troubles();
  found.insert(found.end(), plan_.shortfalls.begin(), plan_.shortfalls.end());
  return found;
}

bool Steward::serves_every_model() const {
  const std::vector<Machine> machines = fleet_.machines();
  return std::ranges::all_of(cluster_.services, [&](const Service& service) {
    return service.kind != NodeKind::blocks || is_served(service.name, machines);
  });
}

void stop_all_nodes(Fleet& fleet) {
  NodeNews news(fleet.machines());
  for (bool any_is_left = true; any_is_left; std::this_thread::sleep_for(between_steps)) {
    fleet.refresh();
    news.tell(fleet.machines());
    any_is_left = false;
    for (const Machine& machine : fleet.machines()) {
      for (const NodeReport& node : machine.report.nodes) {
        any_is_left = true;
        if (node.condition != Condition::stopping) stop(fleet, machine.entry.address, node.order);
      }
    }
  }
}

}  // namespace floret
