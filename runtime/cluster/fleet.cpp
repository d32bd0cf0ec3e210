#include "runtime/cluster/fleet.hpp"

#include <algorithm>
#include <thread>

#include "runtime/base/log.hpp"
#include "runtime/base/version.hpp"
#include "runtime/cluster/node_news.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr Duration between_calls = 1s;

}  // namespace

Fleet::Fleet(const ClusterFile& cluster, Dial dial, Surveys surveys)
    : cluster_(cluster), dial_(std::move(dial)), surveys_(surveys) {
  for (const AgentEntry& entry : cluster.agents) {
    members_.push_back({{entry}});
    calls_.push_back(std::async(std::launch::async, &Fleet::reach, this, entry, 0s));
  }
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    while (calls_[i].wait_for(NodeNews::reminder_period) != std::future_status::ready) {
      log::info("the agent at {} is still measuring", to_string(cluster.agents[i].address));
    }
    admit(i, calls_[i].get());
  }
  for (const Service& service : cluster.services) drop_other_versions(service);
  has_changed_ = false;
}

Fleet::Member Fleet::reach(const AgentEntry& entry, Duration delay) const try {
  std::this_thread::sleep_for(delay);
  // Not in one initialiser: if a later field's throws, GCC 12 destroys a nested one twice.
  Member member{{entry}};
  member.link = dial_(entry.address);
  member.machine.report = member.link->report();
  member.earlier_failed_stops = member.machine.report.failed_stops;
  if (surveys_ == Surveys::skip) return member;
  for (const Service& service : cluster_.services) {
    try {
      member.machine.surveys[service.name] =
          member.link->survey(cluster_.config_for(service, entry));
    } catch (const Error& error) {
      if (error.fault() == Fault::gone) throw;
      member.refusals.emplace_back(error.fault(),
                                   fmt::format("cannot host {}: {}", service.name, error.what()));
    }
  }
  member.machine.report = member.link->report();
  return member;
} catch (const std::exception& error) {
  return {.machine = {entry}, .absence = error.what()};
}

void Fleet::admit(std::size_t index, Member member) {
  const std::string name = to_string(member.machine.entry.address);
  const AgentReport& report = member.machine.report;
  for (const Member& other : members_) {
    if (member.link && other.link && other.machine.report.instance == report.instance) {
      member.link.reset();
      member.absence = "it is the same agent as " + to_string(other.machine.entry.address);
    }
  }
  if (member.link) {
    has_changed_ = true;
    if (!members_[index].absence.empty()) log::info("the agent at {} answers now", name);
    if (report.version != release_version()) {
      log::warn("the agent at {} runs Floret {}, and this is {}; it may not know every setting",
                name, report.version, release_version());
    }
    for (const Error& refusal : member.refusals)
      log::warn("the agent at {} {}", name, refusal.what());
  } else if (member.absence != members_[index].absence) {
    log::warn("going on without the agent at {}: {}", name, member.absence);
  }
  members_[index] = std::move(member);
}

void Fleet::lose(Member& member, std::string_view cause) {
  log::warn("lost the agent at {}: {}", to_string(member.machine.entry.address), cause);
  member = {.machine = {member.machine.entry}, .absence = std::string(cause)};
  has_changed_ = true;
}

// A folder of the same name may hold another model on each machine.
void Fleet::drop_other_versions(const Service& service) {
  std::vector<std::string> digests;
  for (const Member& member : members_) {
    if (const Survey* survey = member.machine.survey_of(service.name)) {
      digests.push_back(survey->digest);
    }
  }
  if (digests.empty()) return;
  const std::string usual = std::ranges::max(
      digests, {}, [&](const std::string& each) { return std::ranges::count(digests, each); });
  for (Member& member : members_) {
    const Survey* survey = member.machine.survey_of(service.name);
    if (!survey || survey->digest == usual) continue;
    const Error& refusal = member.refusals.emplace_back(
        Fault::mistake, fmt::format("has other weights for {} than the rest", service.name));
    log::warn("the agent at {} {}", to_string(member.machine.entry.address), refusal.what());
    member.machine.surveys.erase(service.name);
  }
}

bool Fleet::refresh() {
  std::vector<std::future<AgentReport>> reports(members_.size());
  for (std::size_t i = 0; i < members_.size(); ++i) {
    AgentLink* link = members_[i].link.get();
    if (link) reports[i] = std::async(std::launch::async, &AgentLink::report, link);
  }
  for (std::size_t i = 0; i < members_.size(); ++i) {
    try {
      if (reports[i].valid()) members_[i].machine.report = reports[i].get();
    } catch (const Error& error) {
      lose(members_[i], error.what());
    }
    if (calls_[i].valid() && calls_[i].wait_for(0s) == std::future_status::ready) {
      admit(i, calls_[i].get());
    }
  }
  for (const Service& service : cluster_.services) drop_other_versions(service);
  return std::exchange(has_changed_, false);
}

void Fleet::call_the_absent() {
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (members_[i].link || calls_[i].valid()) continue;
    calls_[i] =
        std::async(std::launch::async, &Fleet::reach, this, cluster_.agents[i], between_calls);
  }
}

bool Fleet::command(const Address& agent, const std::function<void(AgentLink&)>& call) {
  const auto member = std::ranges::find(
      members_, agent, [](const Member& each) { return each.machine.entry.address; });
  if (member == members_.end() || !member->link || !member->refused_command.empty()) return false;
  try {
    call(*member->link);
    member->machine.report = member->link->report();
  } catch (const Error& error) {
    if (error.fault() == Fault::gone) {
      lose(*member, error.what());
    } else {
      member->refused_command = error.what();
    }
  }
  return true;
}

void Fleet::forget_refused_commands() {
  for (Member& member : members_) member.refused_command.clear();
}

std::vector<Machine> Fleet::machines() const {
  std::vector<Machine> present;
  for (const Member& member : members_) {
    if (member.link) present.push_back(member.machine);
  }
  return present;
}

std::vector<Address> Fleet::entrances() const {
  std::vector<Address> addresses;
  for (const Member& member : members_) {
    for (const NodeReport& node : member.machine.report.nodes) {
      const bool is_up =
          node.condition == Condition::starting || node.condition == Condition::ready;
      if (node.order.kind == NodeKind::peer && is_up && !node.address.empty()) {
        addresses.push_back(Address::parse(node.address));
      }
    }
  }
  return addresses;
}

std::vector<std::string> Fleet::troubles() const {
  std::vector<std::string> found;
  for (const Member& member : members_) {
    const std::string agent = to_string(member.machine.entry.address);
    if (!member.link) found.push_back(fmt::format("{} was left out: {}", agent, member.absence));
    if (!member.refused_command.empty()) {
      found.push_back(fmt::format("{} refused a change: {}", agent, member.refused_command));
    }
    if (member.machine.report.failed_stops > member.earlier_failed_stops) {
      found.push_back(fmt::format("on {}, {}", agent, member.machine.report.last_error));
    }
    for (const NodeReport& node : member.machine.report.nodes) {
      if (node.condition != Condition::failed) continue;
      found.push_back(fmt::format("{} on {} failed: {}", describe(node.order), agent,
                                  node.progress.last_error));
    }
  }
  return found;
}

}  // namespace floret
