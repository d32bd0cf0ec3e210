#include "runtime/remote/expert_directory.hpp"

#include <algorithm>
#include <ranges>

#include "runtime/discovery/directory.hpp"
#include "runtime/experts/batch_size.hpp"
#include "runtime/transport/ask_each.hpp"

namespace floret {
namespace {

// Half of what the DHT allows, which leaves room for surveys.
constexpr int searches_at_once = 16;
constexpr std::size_t max_kept_entries = 2'000'000;
constexpr Duration list_timeout = std::chrono::seconds(4);

UidPrefix parent_of(UidPrefix prefix) {
  if (prefix.coordinates.empty()) return {};
  prefix.coordinates.pop_back();
  return prefix;
}

/// For each prefix, the nodes that must have a listing of it, with their editions.
using Wanted = std::map<UidPrefix, std::map<PeerId, std::uint64_t>>;
using Found = std::vector<std::pair<UidPrefix, NodeListing>>;

/// A search ends with the last listing that is wanted of it, so the dead do not hold it up.
Found fetch_listings(Dht& dht, const Wanted& wanted) {
  struct Fetch {
    std::mutex mutex;
    std::condition_variable changed;
    Wanted missing;
    Found found;
    int under_way = 0;
  };
  const auto fetch = std::make_shared<Fetch>();
  fetch->missing = wanted;
  std::unique_lock lock(fetch->mutex);
  const auto await_fewer_than = [&](int count) {
    return fetch->changed.wait_for(lock, longest_search, [&] { return fetch->under_way < count; });
  };
  for (const UidPrefix& prefix : wanted | std::views::keys) {
    if (!await_fewer_than(searches_at_once)) return std::exchange(fetch->found, {});
    ++fetch->under_way;
    lock.unlock();
    const auto is_enough = [fetch, prefix](NodeListing listing) {
      const std::lock_guard guard(fetch->mutex);
      auto& nodes = fetch->missing[prefix];
      const auto node = nodes.find(listing.node);
      if (node != nodes.end() && node->second == listing.edition) {
        nodes.erase(node);
        fetch->found.emplace_back(prefix, std::move(listing));
      }
      return nodes.empty();
    };
    search_listings(dht, prefix, is_enough, [fetch] {
      const std::lock_guard guard(fetch->mutex);
      --fetch->under_way;
      fetch->changed.notify_all();
    });
    lock.lock();
  }
  await_fewer_than(1);
  return std::exchange(fetch->found, {});
}

}  // namespace

/// The listings that have been read so far, of the nodes that are alive.
class ExpertDirectory::Shelf {
public:
  struct Node {
    NodeInfo info;
    std::map<UidPrefix, Listing> listings;
    std::size_t entries = 0;

    const Listing* listing(const UidPrefix& prefix) const {
      const auto found = listings.find(prefix);
      return found == listings.end() ? nullptr : &found->second;
    }

    /// Its listing of the parent must have been read.
    bool has(const UidPrefix& prefix) const {
      if (prefix.name.empty()) return true;
      const Listing* parent = listing(parent_of(prefix));
      if (parent == nullptr) return false;
      return prefix.coordinates.empty() ? parent->names.contains(prefix.name)
                                        : parent->branches.contains(prefix.coordinates.back());
    }

    void keep(const UidPrefix& prefix, Listing listing) {
      if (listings.contains(prefix)) return;
      entries += 1 + listing.names.size() + listing.branches.size() + listing.experts.size();
      listings[prefix] = std::move(listing);
    }
  };

  explicit Shelf(Swarm& swarm) : swarm_(swarm) {}

  /// Afterwards it has every live node's listings of these.
  void read(std::span<const UidPrefix> prefixes) {
    follow_swarm();
    // A level's listings say which nodes must have those of the next.
    std::map<std::size_t, std::set<UidPrefix>> levels;
    for (UidPrefix prefix : prefixes) {
      while (!prefix.name.empty() && levels[prefix.coordinates.size() + 1].insert(prefix).second)
        prefix = parent_of(std::move(prefix));
    }
    levels[0].emplace();
    for (const auto& [depth, level] : levels) {
      for (auto& [prefix, found] : fetch_listings(swarm_.dht(), missing(level)))
        nodes.at(found.node).keep(prefix, std::move(found.listing));
      ask_nodes(missing(level));
    }
  }

  std::map<PeerId, Node> nodes;
  std::uint64_t nodes_asked = 0;

private:
  void follow_swarm() {
    std::map<PeerId, Node> old = std::exchange(nodes, {});
    std::size_t entries = 0;
    for (Peer& peer : swarm_.peers()) {
      const NodeRecord& record = peer.info.record;
      if (record.state != NodeState::online || record.experts == 0 || !peer.info.expert_schema)
        continue;
      Node& node = nodes[record.endpoint.id];
      if (Node& known = old[record.endpoint.id];
          known.info.record.experts_edition == record.experts_edition &&
          entries + known.entries <= max_kept_entries) {
        node = std::move(known);
      }
      entries += node.entries;
      node.info = std::move(peer.info);
    }
  }

  Wanted missing(const std::set<UidPrefix>& prefixes) const {
    Wanted wanted;
    for (const UidPrefix& prefix : prefixes) {
      for (const auto& [id, node] : nodes) {
        if (node.listing(prefix) == nullptr && node.has(prefix))
          wanted[prefix][id] = node.info.record.experts_edition;
      }
    }
    return wanted;
  }

  // The members that stored a listing may have died, or newcomers may have taken over its key.
  void ask_nodes(const Wanted& wanted) {
    std::set<PeerId> ids;
    for (const auto& [prefix, editions] : wanted) {
      for (const auto& [id, edition] : editions) ids.insert(id);
    }
    std::vector<NodeRecord> records;
    records.reserve(ids.size());
    for (const PeerId& id : ids) records.push_back(nodes.at(id).info.record);
    nodes_asked += ids.size();
    const auto replies = ask_each(swarm_.rpc(), records, ListExperts{}, list_timeout);
    for (std::size_t i = 0; const PeerId& id : ids) {
      const Message& reply = replies[i++];
      Node& node = nodes.at(id);
      std::set<ExpertUid> uids;
      if (const auto* list = reply.as<ExpertList>()) {
        for (const auto& [uid, updates] : list->updates) uids.insert(uid);
      }
      if (edition_of(uids) == node.info.record.experts_edition) {
        for (auto& [prefix, listing] : listings_of(uids)) node.keep(prefix, std::move(listing));
      } else {
        swarm_.doubt(node.info.record.endpoint);
        nodes.erase(id);
      }
    }
  }

  Swarm& swarm_;
};

ExpertDirectory::ExpertDirectory(std::shared_ptr<Swarm> swarm)
    : swarm_(std::move(swarm)), shelf_(std::make_unique<Shelf>(*swarm_)) {
  swarm_->survey();
}

ExpertDirectory::~ExpertDirectory() = default;

std::vector<std::optional<ExpertHost>> ExpertDirectory::find(std::span<const ExpertUid> uids) {
  std::vector<UidPrefix> parents;
  for (const ExpertUid& uid : uids) parents.push_back(parent_of(ExpertUid::parse(to_string(uid))));
  const std::lock_guard lock(mutex_);
  shelf_->read(parents);
  std::vector<std::optional<ExpertHost>> hosts(uids.size());
  for (std::size_t i = 0; i < uids.size(); ++i) {
    for (const auto& [id, node] : shelf_->nodes) {
      const Listing* listing = node.listing(parents[i]);
      if (listing == nullptr || !listing->experts.contains(uids[i].coordinates.back())) continue;
      const ExpertSchema schema = node.info.expert_schema.value_or(ExpertSchema{});
      hosts[i] = {uids[i], node.info.record.endpoint, schema,
                  most_rows(schema, node.info.max_batch_size)};
      break;
    }
  }
  return hosts;
}

std::vector<Listing> ExpertDirectory::list(std::span<const UidPrefix> prefixes) {
  const std::lock_guard lock(mutex_);
  shelf_->read(prefixes);
  std::vector<Listing> listings;
  for (const UidPrefix& prefix : prefixes) {
    Listing& all = listings.emplace_back();
    for (const auto& [id, node] : shelf_->nodes) {
      const Listing* one = node.listing(prefix);
      if (one == nullptr) continue;
      all.names.insert(one->names.begin(), one->names.end());
      all.branches.insert(one->branches.begin(), one->branches.end());
      all.experts.insert(one->experts.begin(), one->experts.end());
    }
  }
  return listings;
}

std::vector<std::vector<Candidate>> ExpertDirectory::search(const std::string& name,
                                                            std::span<const Tensor> scores,
                                                            int k_best,
                                                            const std::set<ExpertUid>& avoided) {
  return beam_search(scores, k_best, [&](std::span<const Coordinates> starts) {
    std::vector<UidPrefix> prefixes;
    for (const Coordinates& start : starts) prefixes.push_back({name, start});
    const bool is_last = starts.front().size() + 1 == scores.size();
    std::vector<std::set<int>> successors;
    for (Listing& listing : list(prefixes))
      successors.push_back(std::move(is_last ? listing.experts : listing.branches));
    for (std::size_t i = 0; is_last && !avoided.empty() && i < starts.size(); ++i) {
      std::erase_if(successors[i], [&](int last) {
        ExpertUid uid = prefixes[i];
        uid.coordinates.push_back(last);
        return avoided.contains(uid);
      });
    }
    return successors;
  });
}

std::uint64_t ExpertDirectory::nodes_asked() const {
  const std::lock_guard lock(mutex_);
  return shelf_->nodes_asked;
}

}  // namespace floret
