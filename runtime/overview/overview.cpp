#include "runtime/overview/overview.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace floret {
namespace {

std::vector<Overview::Node> in_order(std::span<const Peer> peers,
                                     std::span<const NodeTable::Unreachable> unreachable) {
  std::vector<Overview::Node> nodes;
  std::set<Address> taken;
  for (const Peer& peer : peers) {
    taken.insert(peer.info.record.endpoint.address);
    nodes.push_back({peer.info, peer.round_trip});
  }
  for (const auto& [record, cause, name] : unreachable) {
    // A node that came back with a new key is not lost.
    if (!taken.insert(record.endpoint.address).second) continue;
    nodes.push_back({.info = {.record = record, .name = name}, .silence = cause});
  }
  std::ranges::sort(nodes, {}, [](const Overview::Node& node) {
    return std::tie(node.info.record.blocks.begin, node.info.record.endpoint.address);
  });
  return nodes;
}

}  // namespace

std::string_view Overview::Node::state() const {
  if (!silence) return name_of(info.record.state);
  return info.record.state == NodeState::leaving ? "left" : "lost";
}

std::optional<double> Overview::Node::progress() const {
  if (silence || info.record.state != NodeState::joining) return std::nullopt;
  // A node names its model only once it has read the checkpoint's headers.
  if (!info.record.model && info.record.experts > 0) return std::nullopt;
  constexpr double steps = 10000;
  return std::round(info.progress * steps) / steps;
}

std::vector<int> Overview::Model::coverage() const {
  std::vector<int> counts(card.num_blocks);
  for (const Node& node : nodes) {
    if (!node.is_online()) continue;
    // Peers may disagree on a model's depth.
    const BlockRange blocks = node.info.record.blocks.overlap({0, card.num_blocks});
    for (int block = blocks.begin; block < blocks.end; ++block) ++counts[block];
  }
  return counts;
}

std::vector<BlockRange> Overview::Model::gaps() const {
  std::vector<BlockRange> held;
  for (const Node& node : nodes) {
    if (node.is_online()) held.push_back(node.info.record.blocks);
  }
  return uncovered({0, card.num_blocks}, held);
}

Overview Overview::of(std::span<const Peer> peers,
                      std::span<const NodeTable::Unreachable> unreachable) {
  Overview overview;
  std::vector<Model>& models = overview.models;
  for (Node& node : in_order(peers, unreachable)) {
    const std::optional<ModelCard>& card = node.info.record.model;
    if (!card) {
      overview.others.push_back(std::move(node));
      continue;
    }
    auto model = std::ranges::find_if(
        models, [&](const Model& each) { return each.card.digest == card->digest; });
    if (model == models.end()) model = models.insert(model, {*card});
    model->nodes.push_back(std::move(node));
  }
  std::ranges::sort(
      models, {}, [](const Model& model) { return std::tie(model.card.name, model.card.digest); });
  return overview;
}

}  // namespace floret
