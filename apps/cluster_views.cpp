#include "apps/cluster_views.hpp"

#include <fmt/format.h>

#include "runtime/cluster/forecast.hpp"
#include "runtime/cluster/node_news.hpp"
#include "runtime/cluster/rollout.hpp"

namespace floret {
namespace {

using Json = nlohmann::ordered_json;

struct Action {
  std::string_view verb;
  NodeOrder order;
};

std::vector<Action> actions_on(const Machine& machine, const Difference& difference) {
  std::vector<Action> actions;
  const auto add = [&](std::string_view verb, const std::vector<Seat>& seats) {
    for (const Seat& seat : seats) {
      if (seat.agent == machine.entry.address) actions.push_back({verb, seat.order});
    }
  };
  add("keep", difference.kept);
  add("start", difference.missing);
  add("stop", difference.obsolete);
  return actions;
}

std::string remark_on(std::string_view verb, const NodeOrder& order) {
  if (verb != "stop") return order.memory > 0 ? ", up to " + format_size(order.memory) : "";
  const bool forgets = order.kind == NodeKind::experts &&
                       !Json::parse(order.config, nullptr, false).contains("checkpoint_dir");
  return forgets ? ", which have no checkpoint_dir and forget what they have learnt" : "";
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json order_as_json(const NodeOrder& order) {
  Json node{
      {"kind", name_of(order.kind)}, {"model", nullptr}, {"blocks", nullptr}, {"experts", nullptr}};
  if (order.kind == NodeKind::experts) node["experts"] = order.service;
  if (order.kind == NodeKind::blocks) {
    node["model"] = order.service;
    node["blocks"] = {order.blocks.begin, order.blocks.end};
  }
  return node;
}

Json node_as_json(const NodeReport& node) {
  Json fields{{"name", node.order.name()}};
  fields.update(order_as_json(node.order));
  fields.update(Json{{"address", or_null(node.address)},
                     {"metrics", or_null(node.metrics)},
                     {"state", name_of(node.condition)},
                     {"restarts", node.restarts},
                     {"last_error", or_null(node.progress.last_error)}});
  return fields;
}

std::string node_as_text(const NodeReport& node) {
  std::string text = fmt::format("  {}: {}", describe(node.order), describe_condition(node));
  if (!node.metrics.empty()) text += ", metrics at " + node.metrics;
  if (node.restarts > 0) text += fmt::format(", restarts: {}", node.restarts);
  if (!node.progress.last_error.empty()) text += "\n    last error: " + node.progress.last_error;
  return text + "\n";
}

}  // namespace

std::string plan_as_text(const ClusterFile& cluster, std::span<const Machine> machines,
                         const Plan& plan) {
  const Difference difference = compare(plan, machines);
  std::string text;
  for (const Machine& machine : machines) {
    const MemoryForecast memory = forecast_memory(plan, machine);
    text += fmt::format("{}: {} cores, room for {}; will take {} at rest, {} with full caches\n",
                        to_string(machine.entry.address), machine.report.cores,
                        format_size(machine.budget()), format_size(memory.at_rest),
                        format_size(memory.full));
    for (const auto& [verb, order] : actions_on(machine, difference)) {
      text += fmt::format("  {:<5} {}{}\n", verb, describe(order), remark_on(verb, order));
    }
  }
  for (const Service& service : cluster.services) {
    if (service.kind != NodeKind::blocks) continue;
    const double speed = forecast_tokens_per_second(plan, machines, service.name);
    text += speed > 0 ? fmt::format("{}: about {:.{}f} tokens/s for one stream\n", service.name,
                                    speed, speed < 10 ? 1 : 0)
                      : service.name + ": some blocks have no node\n";
  }
  const bool is_same = difference.missing.empty() && difference.obsolete.empty();
  return text + (is_same ? "nothing to change\n" : "");
}

Json plan_as_json(const ClusterFile& cluster, std::span<const Machine> machines, const Plan& plan) {
  const Difference difference = compare(plan, machines);
  Json all{{"agents", Json::array()}, {"nodes", Json::array()}, {"models", Json::array()}};
  for (const Machine& machine : machines) {
    const std::string agent = to_string(machine.entry.address);
    const MemoryForecast memory = forecast_memory(plan, machine);
    all["agents"].push_back({{"address", agent},
                             {"memory_budget", machine.budget()},
                             {"memory_at_rest", memory.at_rest},
                             {"memory_full", memory.full}});
    for (const auto& [verb, order] : actions_on(machine, difference)) {
      Json node{{"agent", agent}, {"action", verb}, {"memory_full", order.memory}};
      node.update(order_as_json(order));
      all["nodes"].push_back(node);
    }
  }
  for (const Service& service : cluster.services) {
    if (service.kind != NodeKind::blocks) continue;
    all["models"].push_back(
        {{"model", service.name},
         {"tokens_per_s", forecast_tokens_per_second(plan, machines, service.name)}});
  }
  return all;
}

std::string fleet_as_text(const Fleet& fleet) {
  std::string text;
  for (const Fleet::Member& member : fleet.members()) {
    const AgentReport& report = member.machine.report;
    text += to_string(member.machine.entry.address);
    if (!member.link) {
      text += fmt::format(": away: {}\n", member.absence);
      continue;
    }
    text += fmt::format(": Floret {}, {} cores, {}, {} used, {} free\n", report.version,
                        report.cores, fmt::join(report.devices, " "),
                        format_size(report.memory_used), format_size(report.memory_free));
    if (!report.last_error.empty()) text += fmt::format("  last error: {}\n", report.last_error);
    for (const NodeReport& node : report.nodes) text += node_as_text(node);
  }
  return text;
}

Json fleet_as_json(const Fleet& fleet) {
  Json agents = Json::array();
  for (const Fleet::Member& member : fleet.members()) {
    const AgentReport& report = member.machine.report;
    Json agent{{"address", to_string(member.machine.entry.address)},
               {"error", or_null(member.absence)}};
    if (member.link) {
      agent.update(Json{{"version", report.version},
                        {"cores", report.cores},
                        {"devices", report.devices},
                        {"memory_free", report.memory_free},
                        {"memory_used", report.memory_used},
                        {"last_error", or_null(report.last_error)}});
    }
    agent["nodes"] = Json::array();
    for (const NodeReport& node : report.nodes) agent["nodes"].push_back(node_as_json(node));
    agents.push_back(agent);
  }
  return {{"agents", agents}};
}

}  // namespace floret
