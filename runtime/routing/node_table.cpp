#include "runtime/routing/node_table.hpp"

#include <algorithm>

namespace floret {
namespace {

constexpr Duration remembered_for = std::chrono::minutes(2);

}  // namespace

bool NodeTable::note_record(const NodeRecord& record, Time now) {
  const PeerId& id = record.endpoint.id;
  if (entries_.size() >= capacity && !entries_.contains(id)) {
    // Or records of nodes that are not there would keep the real ones out.
    const auto has_failed = [](const auto& item) { return !item.second.failure.empty(); };
    const auto failed = std::ranges::find_if(entries_, has_failed);
    if (failed == entries_.end()) return false;
    entries_.erase(failed);
  }
  const auto [place, is_new] = entries_.try_emplace(id);
  Entry& entry = place->second;
  // A node that lost its state counts from the start again, so its old self must be let go.
  if (record.sequence < entry.record.sequence) return false;
  entry.heard_of = now;
  if (!is_new && record.sequence == entry.record.sequence) return false;
  const bool moved = record.endpoint != entry.record.endpoint;
  if (moved) {
    // Whatever its old address says, or has said, is beside the point.
    entry.asking = false;
    entry.failure.clear();
  }
  const bool changed =
      moved || record.state != entry.record.state || record.blocks != entry.record.blocks;
  entry.record = record;
  return (is_new || changed) && doubt(id);
}

std::vector<Endpoint> NodeTable::start_asking_all(Time now) {
  std::erase_if(entries_, [&](const auto& item) {
    return !item.second.info && now - item.second.heard_of > remembered_for;
  });
  std::vector<Endpoint> nodes;
  for (auto& [id, entry] : entries_) {
    if (!std::exchange(entry.asking, true)) nodes.push_back(entry.record.endpoint);
  }
  return nodes;
}

bool NodeTable::doubt(const PeerId& node) {
  const auto found = entries_.find(node);
  if (found == entries_.end()) return false;
  found->second.info.reset();
  return !std::exchange(found->second.asking, true);
}

void NodeTable::note_answer(const Endpoint& asked, const Message& answer, Time now) {
  const auto found = entries_.find(asked.id);
  if (found == entries_.end() || found->second.record.endpoint != asked) return;
  Entry& entry = found->second;
  entry.asking = false;
  entry.info.reset();
  const auto* info = answer.as<NodeInfo>();
  if (info == nullptr) {
    entry.failure = answer.as<Failure>() ? answer.as<Failure>()->message : "it sent garbage";
    return;
  }
  entry.info = *info;
  entry.info->record.endpoint = asked;
  entry.record = entry.info->record;
  entry.name = info->name;
  entry.heard_of = entry.answered = now;
  entry.failure.clear();
}

void NodeTable::ban(const PeerId& node, Time now) {
  const auto found = entries_.find(node);
  if (found == entries_.end() || now < found->second.banned_until) return;
  Entry& entry = found->second;
  if (now - entry.banned_until > longest_ban) entry.ban = {};
  entry.ban = std::clamp(2 * entry.ban, first_ban, longest_ban);
  entry.banned_until = now + entry.ban;
}

void NodeTable::note_loss(const Endpoint& node, const std::string& cause, Time now) {
  const auto found = entries_.find(node.id);
  if (found == entries_.end() || !found->second.info || found->second.record.endpoint != node) {
    return;
  }
  found->second.info.reset();
  found->second.failure = cause;
  ban(node.id, now);
}

bool NodeTable::is_asking() const {
  // One that has failed before would hold every survey up for a whole timeout.
  return std::ranges::any_of(
      entries_, [](const auto& item) { return item.second.asking && item.second.failure.empty(); });
}

std::size_t NodeTable::answering() const {
  return std::ranges::count_if(entries_,
                               [](const auto& item) { return item.second.info.has_value(); });
}

std::vector<Peer> NodeTable::peers(Time now) const {
  std::vector<Peer> peers;
  peers.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) {
    if (!entry.info) continue;
    Peer& peer = peers.emplace_back(*entry.info, Duration{}, now < entry.banned_until);
    peer.info.record_lasts -= now - entry.answered;
  }
  return peers;
}

std::vector<NodeTable::Unreachable> NodeTable::unreachable() const {
  std::vector<Unreachable> nodes;
  for (const auto& [id, entry] : entries_) {
    if (!entry.info && !entry.failure.empty()) {
      nodes.push_back({entry.record, entry.failure, entry.name});
    }
  }
  return nodes;
}

}  // namespace floret
