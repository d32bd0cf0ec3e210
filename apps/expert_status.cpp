#include "apps/expert_status.hpp"

#include <nlohmann/json.hpp>

#include "runtime/transport/ask_each.hpp"

namespace floret {

std::vector<NodeExperts> list_experts(Swarm& swarm, std::span<const Peer> peers) {
  std::vector<NodeRecord> records;
  std::vector<std::string> types;
  for (const Peer& peer : peers) {
    const NodeInfo& node = peer.info;
    if (!node.expert_schema || node.record.experts == 0) continue;
    records.push_back(node.record);
    types.push_back(node.expert_schema->type);
  }
  const auto replies = ask_each(swarm.rpc(), records, ListExperts{}, std::chrono::seconds(5));
  std::vector<NodeExperts> hosts;
  for (std::size_t i = 0; i < replies.size(); ++i) {
    if (const auto* list = replies[i].as<ExpertList>())
      hosts.push_back({records[i], types[i], *list});
  }
  return hosts;
}

nlohmann::ordered_json experts_as_json(std::span<const NodeExperts> hosts) {
  auto list = nlohmann::ordered_json::array();
  for (const auto& [record, type, experts] : hosts) {
    for (const auto& [uid, updates] : experts.updates) {
      list.push_back({{"uid", to_string(uid)},
                      {"type", type},
                      {"address", to_string(record.endpoint.address)},
                      {"state", name_of(record.state)},
                      {"updates", updates}});
    }
  }
  return list;
}

std::string experts_as_text(std::span<const NodeExperts> hosts) {
  constexpr int most_named = 4;
  std::string text = hosts.empty() ? "" : "experts\n";
  for (const auto& [record, type, experts] : hosts) {
    std::uint64_t total = 0;
    std::string names;
    for (int named = 0; const auto& [uid, updates] : experts.updates) {
      total += updates;
      if (named <= most_named) names += " " + (named++ < most_named ? to_string(uid) : "...");
    }
    text += fmt::format("  {:<22} {:<8} {} {}, {} updates:{}\n", to_string(record.endpoint.address),
                        name_of(record.state), experts.updates.size(), type, total, names);
  }
  return text;
}

}  // namespace floret
