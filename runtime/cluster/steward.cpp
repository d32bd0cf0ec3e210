#include "runtime/cluster/steward.hpp"

#include <algorithm>
#include <ctime>
#include <ranges>
#include <thread>

#include "runtime/base/log.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr Duration between_steps = 100ms;
constexpr Duration between_looks = 500ms;
constexpr std::size_t peers_in_an_order = 8;

bool stop(Fleet& fleet, const Address& agent, const NodeOrder& order) {
  return fleet.command(agent, [&](AgentLink& link) { link.stop(order.name()); });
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

void Steward::settle(Duration timeout) {
  fleet_.forget_refused_commands();
  for (;; std::this_thread::sleep_for(between_steps)) {
    look();
    const Steps steps = next_steps(plan_, fleet_.machines());
    if (steps.is_settled) return;
    if (!take(steps) && !news_.awaits_any()) return;
    news_.check_not_stalled(timeout);
  }
}

void Steward::await_change() {
  is_watching_ = true;
  while (!look()) std::this_thread::sleep_for(between_looks);
}

/// Whether anything has changed.
bool Steward::look() {
  const Conditions before = conditions();
  if (is_watching_) fleet_.call_the_absent();
  const bool has_other_agents = fleet_.refresh();
  news_.tell(fleet_.machines());
  const Conditions now = conditions();
  if (has_other_agents) {
    plan_ = plan_cluster(cluster_, fleet_.machines());
  } else if (!std::ranges::equal(std::views::keys(before), std::views::keys(now))) {
    fail(Fault::busy, "another command is changing the cluster, so this one gives way");
  }
  return has_other_agents || now != before;
}

/// False if none of them could be ordered.
bool Steward::take(const Steps& steps) {
  if (steps.drops_coverage) {
    log::warn(
        "there is neither a replica nor room for new nodes beside the old, so clients must wait");
  }
  bool has_ordered = false;
  for (const Seat& seat : steps.stop) has_ordered |= stop(fleet_, seat.agent, seat.order);
  for (const Seat& seat : steps.start) has_ordered |= start(seat);
  return has_ordered;
}

bool Steward::start(Seat seat) {
  NodeOrder& order = seat.order;
  order.created = std::time(nullptr);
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
  return fleet_.command(seat.agent, [&](AgentLink& link) { link.spawn(order); });
}

Steward::Conditions Steward::conditions() const {
  Conditions all;
  for (const Machine& machine : fleet_.machines()) {
    for (const NodeReport& node : machine.report.nodes) {
      if (node.condition == Condition::stopping) continue;
      all[{machine.entry.address, node.order.name()}] = node.condition;
    }
  }
  return all;
}

std::vector<std::string> Steward::troubles() const {
  std::vector<std::string> found = fleet_.troubles();
  found.insert(found.end(), plan_.shortfalls.begin(), plan_.shortfalls.end());
  if (!found.empty()) return found;
  for (const std::string& model : unserved_models()) {
    found.push_back(fmt::format(
        "the nodes of {} have loaded different weights; run `down`, and `up` again", model));
  }
  return found;
}

std::vector<std::string> Steward::unserved_models() const {
  const std::vector<Machine> machines = fleet_.machines();
  std::vector<std::string> models;
  for (const Service& service : cluster_.services) {
    if (service.kind == NodeKind::blocks && !is_served(service.name, machines)) {
      models.push_back(service.name);
    }
  }
  return models;
}

void stop_all_nodes(Fleet& fleet, Duration timeout) {
  NodeNews news(fleet.machines());
  for (bool any_is_left = true; any_is_left; std::this_thread::sleep_for(between_steps)) {
    fleet.refresh();
    news.tell(fleet.machines());
    any_is_left = false;
    for (const Machine& machine : fleet.machines()) {
      for (const NodeReport& node : machine.report.nodes) {
        any_is_left |=
            node.condition == Condition::stopping || stop(fleet, machine.entry.address, node.order);
      }
    }
    news.check_not_stalled(timeout);
  }
}

}  // namespace floret
