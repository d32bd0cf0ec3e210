#pragma once

#include <functional>
#include <random>
#include <stop_token>

#include "runtime/node/node_network.hpp"
#include "runtime/serving/node_status.hpp"

namespace floret {

/// A node's dealings with the rest of the swarm: staying in it, and finding its own place in it.
/// Every call blocks on the network, for seconds at most.
class Lookout {
public:
  struct Report {
    /// Announced already, and safe: others serve all that the node would give up.
    std::optional<BlockRange> move_to;
    Duration look_again_in{};
  };

  /// `announce` publishes the status as it then stands.
  Lookout(const NodeConfig& config, NodeNetwork& network, NodeStatus& status,
          std::function<void()> announce, std::stop_token stop);

  /// Returns the model to open. Peers that are down are no error, but a wrong swarm key is.
  std::string join();
  BlockRange choose_blocks();
  /// Claims the uids to host: those that are settled, and more that no other node has.
  std::set<ExpertUid> choose_experts(const std::set<ExpertUid>& saved);
  Report look_around(bool may_move);

private:
  std::vector<NodeRecord> read_others();
  std::vector<Address> acquaintances() const;
  bool is_own(const Address& peer) const;
  void greet_the_absent(std::span<const NodeRecord> swarm);
  void remember(std::span<const NodeRecord> swarm);
  void check_reachable(std::span<const NodeRecord> swarm);
  bool claim(BlockRange target);
  std::vector<Message> ask_each(std::span<const NodeRecord> nodes, const Body& question);
  std::vector<NodeRecord> ask_directly(std::span<const NodeRecord> nodes);
  std::set<ExpertUid> experts_of(std::vector<NodeRecord>& nodes);
  void pause(Duration duration) const;

  const NodeConfig& config_;
  NodeNetwork& network_;
  NodeStatus& status_;
  std::function<void()> announce_;
  std::stop_token stop_;
  std::mt19937_64 random_{random_id()};
  bool alone_ = false;
  Time check_reachable_at_;
};

}  // namespace floret
