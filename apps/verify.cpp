#include <algorithm>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "apps/commands.hpp"
#include "client/verification.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

std::string_view word_for(const NodeVerdict& verdict) {
  if (!verdict.wrong_blocks.empty()) return "wrong";
  return verdict.failure.empty() ? "ok" : "unchecked";
}

std::string address_of(const NodeVerdict& verdict) {
  return to_string(verdict.node.record.endpoint.address);
}

nlohmann::ordered_json as_json(const NodeVerdict& verdict) {
  const BlockRange blocks = verdict.node.record.blocks;
  return {{"address", address_of(verdict)},
          {"name", verdict.node.name},
          {"blocks", {blocks.begin, blocks.end}},
          {"verdict", word_for(verdict)},
          {"wrong_blocks", verdict.wrong_blocks},
          {"checked_by_replica", verdict.checked_by_replica},
          {"checked_locally", verdict.checked_locally},
          {"error", verdict.failure.empty() ? nullptr : nlohmann::ordered_json(verdict.failure)}};
}

std::string detail_of(const NodeVerdict& verdict) {
  if (!verdict.wrong_blocks.empty()) {
    return fmt::format("in block {}", fmt::join(verdict.wrong_blocks, ", "));
  }
  if (!verdict.failure.empty()) return printable(verdict.failure, NodeInfo::longest_error);
  return fmt::format("{} checked by replicas, {} here", verdict.checked_by_replica,
                     verdict.checked_locally);
}

void print_verdicts(const std::vector<NodeVerdict>& verdicts, bool json) {
  if (json) {
    nlohmann::ordered_json nodes = nlohmann::ordered_json::array();
    for (const NodeVerdict& verdict : verdicts) nodes.push_back(as_json(verdict));
    print_json({{"nodes", nodes}});
    return;
  }
  for (const NodeVerdict& verdict : verdicts) {
    print(fmt::format("{:<10}{} ({}) blocks {}: {}\n", word_for(verdict), address_of(verdict),
                      printable(verdict.node.name, NodeInfo::longest_name),
                      to_string(verdict.node.record.blocks), detail_of(verdict)));
  }
}

void fail_if_any(const std::vector<NodeVerdict>& verdicts, std::string_view word,
                 std::string_view complaint) {
  std::vector<std::string> addresses;
  for (const NodeVerdict& verdict : verdicts) {
    if (word_for(verdict) == word) addresses.push_back(address_of(verdict));
  }
  if (!addresses.empty()) fail(Fault::internal, "{}: {}", fmt::join(addresses, ", "), complaint);
}

}  // namespace

void run_verify(const VerifyFlags& flags) {
  LanguageModel model = flags.model.open();
  std::vector<NodeVerdict> verdicts =
      verify_nodes(model, flags.local ? Reference::local : Reference::replicas_first);
  if (verdicts.empty()) {
    fail(Fault::gone, "no node serves {}; `floret status` shows what they do", model.card().name);
  }
  std::ranges::sort(verdicts, {}, [](const NodeVerdict& verdict) {
    return std::pair(verdict.node.record.blocks.begin, verdict.node.record.endpoint.address);
  });
  print_verdicts(verdicts, flags.json);
  fail_if_any(
      verdicts, "wrong",
      "computes wrongly; stop it, and replace its copy of the model before it serves again");
  fail_if_any(verdicts, "unchecked", "could not be checked");
}

}  // namespace floret
