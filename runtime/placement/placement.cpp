#include "runtime/placement/placement.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

using Loads = std::vector<double>;

// A swarm this close to an even spread is left alone.
constexpr double good_enough = 0.95;
// The least gain that is worth a move, as a part of what the mover contributes to a block.
constexpr double clear_gain = 0.25;

const ModelCard& model_of(const NodeRecord& node) {
  if (!node.model) fail(Fault::internal, "a node without a model has no place");
  return *node.model;
}

// A route keeps to one weight type, so each type has to cover the model by itself.
bool is_colleague(const NodeRecord& node, const NodeRecord& self) {
  const ModelCard& model = model_of(self);
  return node.endpoint.id != self.endpoint.id && node.state != NodeState::leaving &&
         node.holds(model.digest) && model_of(node).num_blocks == model.num_blocks &&
         node.arithmetic.weights == self.arithmetic.weights;
}

BlockRange destination(const NodeRecord& node) {
  return node.target.empty() ? node.blocks : node.target;
}

/// The swarm as one node sees it: everyone else's load on each block.
class View {
public:
  View(std::span<const NodeRecord> swarm, const NodeRecord& self)
      : loads_(model_of(self).num_blocks) {
    double total_speed = 0;
    int measured = 0;
    for (const NodeRecord& node : swarm) {
      if (!is_colleague(node, self)) continue;
      others_.push_back(&node);
      total_speed += node.blocks_per_second;
      measured += node.blocks_per_second > 0;
    }
    if (measured > 0) usual_speed_ = total_speed / measured;
    // Sums in one order, so that every node gets the same floats.
    std::ranges::sort(others_, {}, [](const NodeRecord* node) { return node->endpoint.id; });
    for (const NodeRecord* node : others_) add(*node, destination(*node));
  }

  const std::vector<const NodeRecord*>& others() const { return others_; }
  const Loads& loads() const { return loads_; }
  int depth() const { return static_cast<int>(loads_.size()); }

  double share(const NodeRecord& node, int blocks) const {
    return (node.blocks_per_second > 0 ? node.blocks_per_second : usual_speed_) / blocks;
  }

  void add(const NodeRecord& node, BlockRange range) { add_to(loads_, node, range); }

  Loads with(const NodeRecord& node, BlockRange range) const {
    Loads loads = loads_;
    add_to(loads, node, range);
    return loads;
  }

  /// Of the windows that contain `kept`, the one whose sorted loads come first.
  BlockRange weakest_window(int size, BlockRange kept = {}) const {
    BlockRange best;
    Loads least;
    for (BlockRange window{0, size}; window.end <= depth(); ++window.begin, ++window.end) {
      if (!kept.empty() && !window.contains(kept)) continue;
      Loads sorted(loads_.begin() + window.begin, loads_.begin() + window.end);
      std::ranges::sort(sorted);
      if (best.empty() || sorted < least) {
        best = window;
        least = std::move(sorted);
      }
    }
    return best;
  }

  /// From the first to the last block of `range` that nobody else has.
  BlockRange held_alone(BlockRange range) const {
    while (!range.empty() && loads_[range.begin] > 0) ++range.begin;
    while (!range.empty() && loads_[range.end - 1] > 0) --range.end;
    return range;
  }

private:
  void add_to(Loads& loads, const NodeRecord& node, BlockRange range) const {
    const double each = share(node, std::max(range.size(), 1));
    for (int block = range.begin; block < range.end; ++block) loads[block] += each;
  }

  std::vector<const NodeRecord*> others_;
  Loads loads_;
  double usual_speed_ = 1;
};

// Overlap that lies far from a gap reaches it one node at a time, each sliding into the next.
BlockRange slide_towards(int gap, BlockRange range, BlockRange kept) {
  const int shift = gap >= range.end ? std::min(gap - range.end, kept.begin - range.begin)
                                     : std::max(gap + 1 - range.begin, kept.end - range.end);
  return {range.begin + shift, range.end + shift};
}

BlockRange range_for_coverage(const View& view, const NodeRecord& self) {
  int capacity = self.blocks.size();
  for (const NodeRecord* node : view.others()) capacity += node->capacity;
  if (capacity < view.depth()) return self.blocks;  // No arrangement could serve anyone.
  const Loads now = view.with(self, self.blocks);
  const BlockRange kept = view.held_alone(self.blocks);
  const BlockRange best = view.weakest_window(self.blocks.size(), kept);
  if (std::ranges::count(view.with(self, best), 0.0) < std::ranges::count(now, 0.0)) return best;
  if (kept.empty()) return self.blocks;
  return slide_towards(static_cast<int>(std::ranges::find(now, 0.0) - now.begin()), self.blocks,
                       kept);
}

/// Whether, of the blocks that the move changes, the weakest ends up clearly stronger.
bool raises_throughput(const View& view, const NodeRecord& self, BlockRange target) {
  const Loads now = view.with(self, self.blocks);
  const Loads then = view.with(self, target);
  double weakest_now = std::numeric_limits<double>::max();
  double weakest_then = weakest_now;
  for (int block = 0; block < view.depth(); ++block) {
    if (target.contains(block) == self.blocks.contains(block)) continue;
    weakest_now = std::min(weakest_now, now[block]);
    weakest_then = std::min(weakest_then, then[block]);
  }
  const double worthwhile = clear_gain * std::min(view.share(self, target.size()), weakest_now);
  return weakest_then - weakest_now > worthwhile;
}

BlockRange range_for_throughput(const View& view, const NodeRecord& self) {
  const Loads now = view.with(self, self.blocks);
  const double even = std::reduce(now.begin(), now.end()) / view.depth();
  if (std::ranges::min(now) >= good_enough * even) return self.blocks;
  const BlockRange best = view.weakest_window(self.blocks.size(), view.held_alone(self.blocks));
  return raises_throughput(view, self, best) ? best : self.blocks;
}

bool has_gap(const View& view, const NodeRecord& self) {
  return std::ranges::min(view.with(self, self.blocks)) == 0;
}

BlockRange best_range(const View& view, const NodeRecord& self) {
  return has_gap(view, self) ? range_for_coverage(view, self) : range_for_throughput(view, self);
}

}  // namespace

BlockRange choose_range(std::span<const NodeRecord> swarm, const NodeRecord& self,
                        BlockRange previous) {
  View view(swarm, self);
  for (const NodeRecord* node : view.others()) {
    if (destination(*node).empty() && node->capacity > 0 && node->endpoint.id < self.endpoint.id) {
      view.add(*node, view.weakest_window(node->capacity));
    }
  }
  if (previous.size() == self.capacity && previous.end <= view.depth()) {
    NodeRecord back = self;
    back.blocks = previous;
    if (best_range(view, back) == previous) return previous;
  }
  return view.weakest_window(self.capacity);
}

std::optional<BlockRange> better_range(std::span<const NodeRecord> swarm, const NodeRecord& self) {
  if (self.pinned || self.blocks.empty()) return std::nullopt;
  const BlockRange best = best_range(View(swarm, self), self);
  if (best == self.blocks) return std::nullopt;
  return best;
}

bool is_still_better(std::span<const NodeRecord> swarm, const NodeRecord& self, BlockRange target) {
  const View view(swarm, self);
  if (has_gap(view, self)) return range_for_coverage(view, self) == target;
  return raises_throughput(view, self, target);
}

bool can_move(std::span<const NodeRecord> swarm, const NodeRecord& self, BlockRange target) {
  std::vector<BlockRange> staying{target};
  for (const NodeRecord& node : swarm) {
    if (is_colleague(node, self) && node.state == NodeState::online) {
      staying.push_back(node.blocks.overlap(destination(node)));
    }
  }
  return uncovered(self.blocks, staying).empty();
}

}  // namespace floret
