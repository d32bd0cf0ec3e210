#include "runtime/cluster/node_news.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

std::string describe_loading(const NodeReport& node) {
  return fmt::format("{} of {} loaded", node.progress.loaded_blocks, node.order.blocks.size());
}

std::string news_of(const NodeReport& node) {
  if (node.condition != Condition::failed) return describe_condition(node);
  std::string failure = "failed: " + node.progress.last_error;
  if (!is_coming_up(node) || node.progress.loaded_blocks == 0) return failure;
  return fmt::format("{} on its second try; it {}", describe_loading(node), failure);
}

}  // namespace

std::string describe(const NodeOrder& order) {
  const std::string service = printable(order.service, 200);
  switch (order.kind) {
    case NodeKind::blocks: return fmt::format("blocks {} of {}", to_string(order.blocks), service);
    case NodeKind::experts: return "experts " + service;
    case NodeKind::peer: break;
  }
  return "peer";
}

std::string describe_condition(const NodeReport& node) {
  if (node.condition == Condition::ready) return "ready at " + node.address;
  if (node.condition == Condition::starting && node.progress.loaded_blocks > 0) {
    return describe_loading(node);
  }
  return std::string(name_of(node.condition));
}

NodeNews::Lines NodeNews::gather(std::span<const Machine> machines) {
  Lines lines;
  for (const Machine& machine : machines) {
    for (const NodeReport& node : machine.report.nodes) {
      lines[{machine.entry.address, node.order.name()}] = {
          fmt::format("{}: {}", to_string(machine.entry.address), describe(node.order)),
          news_of(node), node.condition == Condition::stopping || is_coming_up(node)};
    }
  }
  return lines;
}

void NodeNews::tell(std::span<const Machine> machines) {
  Lines now = gather(machines);
  if (now != told_) last_news_ = Clock::now();
  for (const auto& [node, line] : told_) {
    const bool agent_answers = std::ranges::any_of(
        machines,
        [&agent = node.first](const Machine& each) { return each.entry.address == agent; });
    if (agent_answers && !now.contains(node)) log::info("{}: stopped", line.subject);
  }
  const bool reminds = Clock::now() - reminded_ >= reminder_period;
  if (reminds) reminded_ = Clock::now();
  for (const auto& [node, line] : now) {
    if (told_[node].condition != line.condition || (reminds && line.is_awaited)) {
      log::info("{}: {}", line.subject, line.condition);
    }
  }
  told_ = std::move(now);
}

bool NodeNews::awaits_any() const {
  return std::ranges::any_of(told_, [](const auto& entry) { return entry.second.is_awaited; });
}

void NodeNews::check_not_stalled(Duration timeout) const {
  if (Clock::now() - last_news_ < timeout) return;
  std::vector<std::string> awaited;
  for (const auto& [node, line] : told_) {
    if (line.is_awaited) awaited.push_back(fmt::format("{}: {}", line.subject, line.condition));
  }
  if (awaited.empty()) return;
  fail(Fault::gone,
       "no node has got further in {} ({}); the agents go on, so run this again or raise --timeout",
       format_duration(timeout), fmt::join(awaited, "; "));
}

}  // namespace floret
