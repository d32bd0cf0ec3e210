#include <algorithm>
#include <iostream>
#include <map>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "apps/commands.hpp"
#include "apps/expert_status.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t addresses_in_an_invitation = 4;

struct ServedModel {
  ModelCard card;
  std::vector<NodeInfo> nodes;

  std::vector<BlockRange> online() const {
    std::vector<BlockRange> ranges;
    for (const NodeInfo& node : nodes) {
      if (node.record.state == NodeState::online) ranges.push_back(node.record.blocks);
    }
    return ranges;
  }
};

/// In order of their first blocks.
std::vector<Peer> look_at(Swarm& swarm) {
  std::vector<Peer> peers = swarm.survey();
  std::ranges::sort(peers, {}, [](const Peer& peer) {
    return std::pair(peer.info.record.blocks.begin, peer.info.record.endpoint.address);
  });
  return peers;
}

std::vector<ServedModel> by_model(std::span<const Peer> peers) {
  std::vector<ServedModel> models;
  for (const Peer& peer : peers) {
    const auto& card = peer.info.record.model;
    if (!card) continue;
    auto model = std::ranges::find_if(
        models, [&](const ServedModel& each) { return each.card.digest == card->digest; });
    if (model == models.end()) model = models.insert(model, {*card});
    model->nodes.push_back(peer.info);
  }
  std::ranges::stable_sort(models, {}, [](const ServedModel& model) { return model.card.name; });
  return models;
}

Json to_json(const ServedModel& model) {
  const std::vector<BlockRange> online = model.online();
  Json coverage = Json::array();
  for (int block = 0; block < model.card.num_blocks; ++block) {
    coverage.push_back(
        std::ranges::count_if(online, [&](BlockRange range) { return range.contains(block); }));
  }
  Json nodes = Json::array();
  for (const NodeInfo& node : model.nodes) {
    const NodeRecord& record = node.record;
    nodes.push_back({{"address", to_string(record.endpoint.address)},
                     {"blocks", {record.blocks.begin, record.blocks.end}},
                     {"state", name_of(record.state)},
                     {"weights", record.arithmetic.weights},
                     {"device", record.arithmetic.device},
                     {"version", record.version},
                     {"cache_free", node.cache_free},
                     {"cache_size", node.cache_size},
                     {"cache_used", node.cache_used},
                     {"reused_tokens", node.reused_tokens},
                     {"sessions", node.sessions},
                     {"queued", node.queued},
                     {"last_error", node.last_error.empty() ? Json() : Json(node.last_error)}});
  }
  return {{"name", model.card.name},     {"revision", model.card.revision},
          {"digest", model.card.digest}, {"num_blocks", model.card.num_blocks},
          {"coverage", coverage},        {"nodes", nodes}};
}

void print_table(const ServedModel& model) {
  const auto gaps = uncovered({0, model.card.num_blocks}, model.online());
  print(fmt::format("{} ({:.12}): {} blocks, {}\n", model.card.name, model.card.digest,
                    model.card.num_blocks,
                    gaps.empty() ? "all served" : "MISSING " + to_string(gaps)));
  for (const NodeInfo& node : model.nodes) {
    const NodeRecord& record = node.record;
    print(
        fmt::format("  {:<22} {:>7}  {:<8} {:<5} {:<4} {:>6.0f} blocks/s  {} of cache free, "
                    "{} tokens reused\n",
                    to_string(record.endpoint.address), to_string(record.blocks),
                    name_of(record.state), record.arithmetic.weights, record.arithmetic.device,
                    record.blocks_per_second, format_size(node.cache_free), node.reused_tokens));
  }
}

}  // namespace

void run_status(const StatusFlags& flags) {
  const auto swarm = flags.swarm.connect();
  const std::vector<Peer> peers = look_at(*swarm);
  const std::vector<NodeExperts> hosts = list_experts(*swarm, peers);
  const std::vector<ServedModel> models = by_model(peers);
  if (flags.json) {
    Json list = Json::array();
    for (const ServedModel& model : models) list.push_back(to_json(model));
    print_json({{"models", list}, {"experts", experts_as_json(hosts)}});
    return;
  }
  std::ranges::for_each(models, print_table);
  print(experts_as_text(hosts));
  for (const Peer& peer : peers) {
    const NodeRecord& record = peer.info.record;
    if (record.model || record.experts > 0) continue;
    print(fmt::format("{}: {}, no model\n", to_string(record.endpoint.address),
                      name_of(record.state)));
  }
}

void run_invite(const SwarmFlags& flags) {
  Invitation invitation{.secret = flags.membership().key.secret()};
  for (const Peer& peer : look_at(*flags.connect())) {
    const Address& address = peer.info.record.endpoint.address;
    if (!address.is_loopback() && invitation.addresses.size() < addresses_in_an_invitation) {
      invitation.addresses.push_back(address);
    }
  }
  if (invitation.addresses.empty()) {
    fail(Fault::gone,
         "no other machine could join, since every node listens on loopback; start one with "
         "`floret serve --listen 0.0.0.0:{}`",
         default_port);
  }
  print(to_string(invitation) + "\n");
  log::info("give this to `floret join` on the other machine; whoever has it is a member");
}

void run_join() {
  std::string line;
  if (::isatty(STDIN_FILENO)) {
    std::cerr << "Paste the invitation: ";
    std::getline(std::cin, line);
  } else {
    line = decode_text(read_standard_input());
  }
  const Invitation invitation = Invitation::parse(line);
  if (const auto old_key = accept(invitation))
    log::info("kept the old key as {}", old_key->string());
  log::info("joined; `floret status` shows the swarm, and `floret serve MODEL` adds this machine");
}

}  // namespace floret
