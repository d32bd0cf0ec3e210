#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>
#include <vector>

#include "runtime/placement/placement.hpp"
#include "runtime/routing/node_table.hpp"
#include "tests/support/records.hpp"

namespace floret::test {

/// How unequal random nodes are, and how fast they come and go. Capacities go up to 32 blocks.
struct Conditions {
  double fastest_over_slowest;
  int least_capacity;
  int replaced_each_tick;
};

/// A tick stands for a quarter of a second, so 1,000 nodes are replaced in about four minutes.
constexpr Conditions churning{10, 4, 1};
/// Among 1,000 of these on 80 blocks, one node can be a seventh of a block's throughput, and thirty
/// die while one loads. No even placement stays within 90% at every instant of that.
constexpr Conditions harsh{30, 2, 3};

/// Nodes that place themselves by a real node's steps: announce, choose, load, look, claim, confirm
/// and move. Time goes in ticks. Records are read up to `staleness` ticks late, and nodes that act
/// in the same tick know nothing of what the others do in it.
class SimulatedSwarm {
public:
  static constexpr int staleness = 2;

  /// A node looks for a better range about once in `look_period` ticks.
  SimulatedSwarm(int depth, int look_period, std::uint64_t seed)
      : depth_(depth), look_period_(look_period), random_(seed) {}

  int draw(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  void add_online(BlockRange blocks, float speed, bool pinned = false) {
    Node& node = nodes_.emplace_back(new_record(blocks, speed));
    node.record.pinned = pinned;
    rest(node);
  }

  /// It has yet to choose its blocks, and to measure its speed.
  void add_newcomer(int capacity, float speed) {
    NodeRecord record = new_record({}, 0);
    record.state = NodeState::joining;
    record.capacity = capacity;
    nodes_.push_back({record, Phase::choosing, now_ + staleness + 1, speed});
  }

  /// One in ten is pinned, anywhere.
  void add_random_node(Conditions conditions) {
    const auto speed =
        static_cast<float>(20 * std::pow(conditions.fastest_over_slowest, draw(0, 1000) / 1000.0));
    const int capacity = draw(conditions.least_capacity, std::min(32, depth_));
    if (draw(1, 10) > 1) {
      add_newcomer(capacity, speed);
      return;
    }
    const int begin = draw(0, depth_ - capacity);
    add_online({begin, begin + capacity}, speed, /*pinned=*/true);
  }

  void kill_random_node() {
    nodes_.erase(nodes_.begin() + draw(0, static_cast<int>(nodes_.size()) - 1));
  }

  void kill_holders_of(int block) {
    std::erase_if(nodes_, [&](const Node& node) { return node.record.blocks.contains(block); });
  }

  void tick() {
    ++now_;
    history_.push_front(records());
    if (std::ssize(history_) > staleness + 1) history_.pop_back();
    for (Node& node : nodes_) {
      if (node.due <= now_) advance(node);
    }
  }

  /// Ticks until no node is on its way or wants to move. False if `limit` ticks are too few.
  bool settle(int limit) {
    for (int ticks = 1; ticks <= limit; ++ticks) {
      tick();
      if (ticks % look_period_ == 0 && is_at_rest()) return true;
    }
    return false;
  }

  std::vector<NodeRecord> records() const {
    std::vector<NodeRecord> records(nodes_.size());
    std::ranges::transform(nodes_, records.begin(), &Node::record);
    return records;
  }

  /// The weakest block's throughput at this moment, as a part of what an even spread would give.
  /// A node that is moving counts fully towards that, but gives only the blocks that it has kept.
  double balance() const {
    double total = 0;
    for (const Node& node : nodes_) total += node.record.blocks_per_second;
    return std::ranges::min(served()) / (total / depth_);
  }

  int moves() const { return moves_; }
  int gaps_opened() const { return gaps_opened_; }

private:
  enum class Phase { choosing, loading, resting, claiming };

  struct Node {
    NodeRecord record;
    Phase phase = Phase::resting;
    int due = 0;
    float speed = record.blocks_per_second;
  };

  // As with real keys, the order of ids says nothing of who came first.
  NodeRecord new_record(BlockRange blocks, float speed) {
    NodeRecord record = node_record(++born_, depth_, blocks, speed);
    std::ranges::rotate(record.endpoint.id, record.endpoint.id.end() - 1);
    record.endpoint.id.front() = static_cast<std::uint8_t>(draw(0, 255));
    return record;
  }

  void advance(Node& node) {
    NodeRecord& self = node.record;
    const auto& view = history_[draw(0, static_cast<int>(history_.size()) - 1)];
    switch (node.phase) {
      case Phase::choosing:
        self.target = choose_range(view, self);
        start(node, Phase::loading, draw(2, 6));
        break;
      case Phase::loading:
        self.blocks = self.target;
        self.state = NodeState::online;
        self.blocks_per_second = node.speed;
        rest(node);
        break;
      case Phase::resting: look(node, view); break;
      case Phase::claiming: confirm(node, view); break;
    }
  }

  void look(Node& node, std::span<const NodeRecord> view) {
    if (const auto target = better_range(view, node.record)) {
      node.record.target = *target;
      start(node, Phase::claiming, staleness + 1);
    } else {
      rest(node);
    }
  }

  void confirm(Node& node, std::span<const NodeRecord> view) {
    NodeRecord& self = node.record;
    const auto& asked_directly = history_.front();
    if (!is_still_better(view, self, self.target) || !can_move(asked_directly, self, self.target)) {
      rest(node);
      return;
    }
    const auto gaps_before = std::ranges::count(served(), 0.0);
    self.blocks = self.blocks.overlap(self.target);
    gaps_opened_ += std::ranges::count(served(), 0.0) > gaps_before;
    ++moves_;
    start(node, Phase::loading, draw(2, 6));
  }

  void start(Node& node, Phase phase, int ticks) const {
    node.phase = phase;
    node.due = now_ + ticks;
  }

  void rest(Node& node) {
    node.record.target = {};
    start(node, Phase::resting, draw(look_period_ / 2, look_period_ * 3 / 2));
  }

  bool is_at_rest() const {
    const std::vector<NodeRecord> all = records();
    return std::ranges::all_of(nodes_, [](auto& node) { return node.phase == Phase::resting; }) &&
           std::ranges::none_of(all,
                                [&](auto& node) { return better_range(all, node).has_value(); });
  }

  std::vector<double> served() const {
    std::vector<double> loads(depth_);
    for (const Node& node : nodes_) {
      const NodeRecord& record = node.record;
      for (int block = record.blocks.begin; block < record.blocks.end; ++block) {
        loads[block] += static_cast<double>(node.speed) / record.capacity;
      }
    }
    return loads;
  }

  int depth_;
  int look_period_;
  std::mt19937_64 random_;
  std::vector<Node> nodes_;
  std::deque<std::vector<NodeRecord>> history_;  // Newest first.
  int now_ = 0;
  int born_ = 0;
  int moves_ = 0;
  int gaps_opened_ = 0;
};

constexpr int large_swarm_nodes = 1000;
constexpr int large_swarm_depth = 80;

/// Grown by twenty nodes a tick, so that dozens are always choosing at once.
inline SimulatedSwarm large_swarm(Conditions conditions, std::uint64_t seed) {
  SimulatedSwarm swarm(large_swarm_depth, /*look_period=*/100, seed);
  for (int node = 1; node <= large_swarm_nodes; ++node) {
    swarm.add_random_node(conditions);
    if (node % 20 == 0) swarm.tick();
  }
  for (int tick = 0; tick < 10; ++tick) swarm.tick();
  return swarm;
}

/// Kills and starts nodes for a while. Returns the worst balance that any tick saw.
inline double churn(SimulatedSwarm& swarm, Conditions conditions, int ticks) {
  double worst = swarm.balance();
  for (int tick = 0; tick < ticks; ++tick) {
    for (int replaced = 0; replaced < conditions.replaced_each_tick; ++replaced) {
      swarm.kill_random_node();
      swarm.add_random_node(conditions);
    }
    swarm.tick();
    worst = std::min(worst, swarm.balance());
  }
  return worst;
}

/// What a client knows once all of these have answered it.
inline NodeTable table_of(std::span<const NodeRecord> records, Time now) {
  NodeTable table;
  for (const NodeRecord& record : records) {
    table.note_record(record, now);
    table.note_answer(record.endpoint, {0, NodeInfo{.record = record}}, now);
  }
  return table;
}

}  // namespace floret::test
