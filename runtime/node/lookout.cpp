#include "runtime/node/lookout.hpp"

#include <algorithm>

#include "runtime/base/contains.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/sleep.hpp"
#include "runtime/discovery/contact.hpp"
#include "runtime/discovery/directory.hpp"
#include "runtime/discovery/revision.hpp"
#include "runtime/net/probe.hpp"
#include "runtime/placement/placement.hpp"
#include "runtime/transport/ask_each.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_greetings = 8;
constexpr std::size_t max_witnesses = 3;
constexpr int most_draws = 40;
// Long enough for a record to spread, so that nodes that decide together see each other.
constexpr Duration time_to_be_seen = 750ms;
constexpr Duration reply_timeout = 5s;
constexpr Duration between_reachability_checks = 5min;

std::vector<Address> addresses_of(std::span<const NodeRecord> nodes) {
  std::vector<Address> addresses;
  for (const NodeRecord& node : nodes) addresses.push_back(node.endpoint.address);
  return addresses;
}

}  // namespace

Lookout::Lookout(const NodeConfig& config, NodeNetwork& network, NodeStatus& status,
                 std::function<void()> announce, std::stop_token stop)
    : config_(config),
      network_(network),
      status_(status),
      announce_(std::move(announce)),
      stop_(std::move(stop)) {}

std::string Lookout::join() {
  const std::vector<Address> peers = acquaintances();
  if (peers.empty()) return config_.model;
  if (const auto silence = make_contact(network_.dht, peers, 10s, stop_)) {
    // A peer that is only remembered may belong to another swarm by now.
    const Membership& member = network_.membership;
    const auto was_named = [&](const Address& peer) { return contains(member.peers, peer); };
    if (member.peers_were_named && std::ranges::any_of(silence->shut_out_by, was_named)) {
      fail(Fault::gone, "cannot join the swarm: {}", silence->explanation);
    }
    log::warn("alone for now, and will keep trying: {}", silence->explanation);
    alone_ = true;
    return config_.model;
  }
  // A search waits on members that have died, so it is made only if its result matters.
  if (config_.model.empty() || !lacks_revision(config_.model)) return config_.model;
  return adopt_revision(config_.model, read_others());
}

BlockRange Lookout::choose_blocks() {
  const NodeRecord self = status_.record();
  if (!self.model) fail(Fault::internal, "a node without a model has no blocks");
  if (self.capacity == self.model->num_blocks) return {0, self.capacity};
  announce_();
  pause(time_to_be_seen);
  return choose_range(read_others(), self, network_.state.last_blocks(self.model->digest));
}

// The node claims uids, and only then asks what the others have. Of two that drew the same one, at
// least one therefore hears of it, and draws again.
std::set<ExpertUid> Lookout::choose_experts(const std::set<ExpertUid>& saved) {
  const ExpertConfig& wanted = config_.experts;
  const std::set<ExpertUid> settled = wanted.settled(saved);
  std::set<ExpertUid> chosen = settled;
  status_.claim_experts(chosen);
  announce_();
  if (std::ssize(settled) < wanted.size() && !acquaintances().empty()) pause(time_to_be_seen);
  std::vector<NodeRecord> swarm = read_others();
  for (int round = 0; round < most_draws && !stop_.stop_requested(); ++round) {
    const std::set<ExpertUid> taken = experts_of(swarm);
    std::erase_if(chosen, [&](const ExpertUid& uid) {
      return taken.contains(uid) && !settled.contains(uid);
    });
    if (std::ssize(chosen) == wanted.size()) {
      const auto shared =
          std::ranges::find_if(chosen, [&](auto& uid) { return taken.contains(uid); });
      if (shared != chosen.end())
        log::warn("another node also hosts {}; clients use one of the two", to_string(*shared));
      return chosen;
    }
    wanted.fill(chosen, taken, random_);
    status_.claim_experts(chosen);
    if (round > 0) pause(std::uniform_int_distribution(0, 100)(random_) * 1ms);
  }
  refuse(
      "other nodes leave only {} of the {} uids that this one needs; widen expert_pattern, or "
      "lower num_experts",
      chosen.size(), wanted.size());
}

/// It also forgets the nodes that do not answer.
std::set<ExpertUid> Lookout::experts_of(std::vector<NodeRecord>& nodes) {
  std::set<ExpertUid> uids;
  std::vector<NodeRecord> answering;
  const std::vector<Message> replies = ask_each(nodes, ListExperts{});
  for (std::size_t i = 0; i < replies.size(); ++i) {
    const auto* list = replies[i].as<ExpertList>();
    if (!list) continue;
    answering.push_back(nodes[i]);
    for (const auto& [uid, updates] : list->updates) uids.insert(uid);
  }
  nodes = std::move(answering);
  return uids;
}

Lookout::Report Lookout::look_around(bool may_move) {
  const std::vector<NodeRecord> swarm = read_others();
  greet_the_absent(swarm);
  remember(swarm);
  if (std::exchange(alone_, swarm.empty()) && !alone_) {
    log::info("in touch with the swarm");
    announce_();
  }
  check_reachable(swarm);

  Report report;
  const bool balances = config_.balance_period > 0s;
  if (may_move && balances) {
    report.move_to = better_range(swarm, status_.record());
    if (report.move_to && !claim(*report.move_to)) report.move_to.reset();
    if (!report.move_to) log::debug("staying put among {} other nodes", swarm.size());
  }
  // Every look reads every record, so a large swarm's nodes each look less often.
  const double crowd = std::max(1.0, static_cast<double>(swarm.size()) / 8);
  const Duration period = balances ? config_.balance_period : config_.update_period;
  report.look_again_in = std::chrono::duration_cast<Duration>(
      (alone_ && !acquaintances().empty() ? std::min<Duration>(period, 1s) : period) * crowd *
      std::uniform_real_distribution(0.5, 1.5)(random_));
  return report;
}

/// Without this node's own records, nor those of an earlier node at its address.
std::vector<NodeRecord> Lookout::read_others() {
  std::vector<NodeRecord> swarm = read_records(network_.dht, stop_);
  std::erase_if(swarm, [&](const NodeRecord& node) {
    return node.endpoint.id == network_.endpoint.id ||
           node.endpoint.address == network_.endpoint.address;
  });
  return swarm;
}

std::vector<Address> Lookout::acquaintances() const {
  std::vector<Address> peers = network_.membership.peers;
  for (const Address& peer : network_.state.peers()) {
    if (!contains(peers, peer)) peers.push_back(peer);
  }
  std::erase_if(peers, [&](const Address& peer) { return is_own(peer); });
  return peers;
}

// Every machine may be given the same list of peers, under any of their names.
bool Lookout::is_own(const Address& peer) const {
  if (peer.port != network_.dht.port()) return peer == network_.endpoint.address;
  const auto targets = resolve(peer);
  return peer == network_.endpoint.address ||
         std::ranges::any_of(targets, [&](const SocketAddress& target) {
           const Address address = target.numeric();
           const bool is_local =
               address.is_loopback() || local_host_towards(address) == address.host;
           return address == network_.bound || (network_.bound.is_wildcard() && is_local);
         });
}

// Those who have no record here may be the other half of a swarm that was cut in two.
void Lookout::greet_the_absent(std::span<const NodeRecord> swarm) {
  std::vector<Address> absent = acquaintances();
  const std::vector<Address> present = addresses_of(swarm);
  std::erase_if(absent, [&](const Address& peer) { return contains(present, peer); });
  std::ranges::shuffle(absent, random_);
  absent.resize(std::min(absent.size(), max_greetings));
  for (const Address& peer : absent) network_.dht.meet(peer);
}

void Lookout::remember(std::span<const NodeRecord> swarm) {
  std::vector<Address> present = addresses_of(swarm);
  network_.state.remember_peers(with_newcomers(network_.state.peers(), present));
  present.insert(present.begin(), network_.endpoint.address);
  network_.membership.remember(std::move(present));
}

void Lookout::check_reachable(std::span<const NodeRecord> swarm) {
  if (Clock::now() < check_reachable_at_) return;
  const Address& own = network_.endpoint.address;
  std::vector<NodeRecord> witnesses(swarm.begin(), swarm.end());
  std::ranges::shuffle(witnesses, random_);
  // A node on this machine could reach an address that no other can.
  std::ranges::stable_partition(witnesses, [&](const NodeRecord& node) {
    return node.endpoint.address.host != own.host && !node.endpoint.address.is_loopback();
  });
  witnesses.resize(std::min(witnesses.size(), max_witnesses));
  for (const NodeRecord& witness : witnesses) {
    const Message reply = ask_each({&witness, 1}, DialBack{own}).front();
    const auto* failure = reply.as<Failure>();
    if (stop_.stop_requested()) return;
    if (failure && failure->fault != Fault::mistake) continue;  // The witness itself is away.
    check_reachable_at_ = Clock::now() + between_reachability_checks;
    if (failure) {
      const std::string advice = fmt::format(
          "this node announces {}, but the node at {} cannot reach that: {}. Give --announce an "
          "address that others can reach, --listen on it, and let TCP and UDP through to that port",
          to_string(own), to_string(witness.endpoint.address), failure->message);
      log::warn("{}", advice);
      status_.note_error(advice);
    }
    return;
  }
}

// The node says where it is going, and only then asks the others what they hold. Of two nodes
// that each count on the other, at least one therefore hears that it cannot.
bool Lookout::claim(BlockRange target) {
  const auto aim_at = [&](BlockRange range) {
    status_.update([&](NodeInfo& info) { info.record.target = range; });
    announce_();
  };
  const NodeRecord self = status_.record();
  aim_at(target);
  pause(time_to_be_seen);
  std::vector<NodeRecord> swarm = read_others();
  if (is_still_better(swarm, self, target)) {
    std::erase_if(swarm, [&](auto& node) { return node.blocks.overlap(self.blocks).empty(); });
    if (can_move(ask_directly(swarm), self, target)) return true;
  }
  aim_at({});
  return false;
}

std::vector<Message> Lookout::ask_each(std::span<const NodeRecord> nodes, const Body& question) {
  return floret::ask_each(network_.rpc, nodes, question, reply_timeout, stop_);
}

std::vector<NodeRecord> Lookout::ask_directly(std::span<const NodeRecord> nodes) {
  std::vector<NodeRecord> records;
  for (const Message& reply : ask_each(nodes, InfoRequest{})) {
    if (const auto* info = reply.as<NodeInfo>()) records.push_back(info->record);
  }
  return records;
}

void Lookout::pause(Duration duration) const { sleep_unless_stopped(duration, stop_); }

}  // namespace floret
