#include "runtime/cluster/rollout.hpp"

#include <algorithm>

namespace floret {
namespace {

struct Placed {
  const Machine* machine;
  const NodeReport* node;
  bool has_seat;

  Seat seat() const { return {machine->entry.address, node->order}; }
};

struct Seating {
  std::vector<Placed> nodes;
  std::vector<Seat> missing;
};

Seating seating_of(const Plan& plan, std::span<const Machine> machines) {
  Seating seating{.missing = plan.seats};
  for (const Machine& machine : machines) {
    for (const NodeReport& node : machine.report.nodes) {
      const auto seat = std::ranges::find_if(
          seating.missing, [&](const Seat& each) { return each.is_taken_by(machine, node); });
      seating.nodes.push_back({&machine, &node, seat != seating.missing.end()});
      if (seat != seating.missing.end()) seating.missing.erase(seat);
    }
  }
  return seating;
}

bool is_under_way(const Placed& placed) {
  const NodeReport& node = *placed.node;
  return node.condition == Condition::stopping || (placed.has_seat && is_coming_up(node));
}

bool has_failed(const Placed& placed) {
  return placed.has_seat && placed.node->condition == Condition::failed;
}

class Rollout {
public:
  Rollout(const Plan& plan, std::span<const Machine> machines)
      : plan_(plan), machines_(machines), seating_(seating_of(plan, machines)) {}

  Steps next() && {
    std::vector<const Placed*> in_the_way;
    for (const Seat& seat : seating_.missing) {
      const std::vector<const Placed*> found = obstacles_to(seat);
      if (found.empty()) steps_.start.push_back(seat);
      in_the_way.insert(in_the_way.end(), found.begin(), found.end());
    }
    if (!steps_.start.empty() || std::ranges::any_of(seating_.nodes, is_under_way)) return steps_;
    if (std::ranges::none_of(seating_.nodes, has_failed)) {
      make_way(in_the_way);
      if (steps_.stop.empty()) clear_up();
    }
    steps_.is_settled = steps_.stop.empty();
    return steps_;
  }

private:
  template <class Test>
  std::vector<const Placed*> unseated(Test test) const {
    std::vector<const Placed*> found;
    for (const Placed& each : seating_.nodes) {
      if (!each.has_seat && test(each.seat())) found.push_back(&each);
    }
    return found;
  }

  std::vector<const Placed*> obstacles_to(const Seat& seat) const {
    const NodeOrder& order = seat.order;
    // A peer takes over its forerunner's port, and experts take over uids and checkpoints.
    if (order.kind != NodeKind::blocks) {
      auto forerunners = unseated(
          [&](const Seat& old) { return old.agent == seat.agent && old.order.kind == order.kind; });
      if (forerunners.empty() && order.kind == NodeKind::experts) {
        forerunners = unseated(
            [&](const Seat& old) { return old.order.kind == order.kind && !has_successor(old); });
      }
      if (!forerunners.empty()) return forerunners;
    }
    if (order.memory == 0 || has_room_for(seat)) return {};
    return unseated([&](const Seat& old) {
      return old.agent == seat.agent && old.order.memory_on(order.gpus) > 0;
    });
  }

  bool has_successor(const Seat& old) const {
    return std::ranges::any_of(plan_.seats, [&](const Seat& seat) {
      return seat.agent == old.agent && seat.order.service == old.order.service;
    });
  }

  bool has_room_for(const Seat& seat) const {
    const Gpus& gpus = seat.order.gpus;
    std::uint64_t needed = seat.order.memory;
    for (const Seat& other : steps_.start) {
      if (other.agent == seat.agent) needed += other.order.memory_on(gpus);
    }
    return std::ranges::any_of(machines_, [&](const Machine& machine) {
      return machine.entry.address == seat.agent &&
             machine.promised(gpus) + needed <= machine.budget(gpus);
    });
  }

  bool can_be_spared(const Placed& old) const {
    const NodeOrder& order = old.node->order;
    const bool is_whole = plan_.shortfalls.empty();
    if (order.kind != NodeKind::blocks) return is_whole || order.kind == NodeKind::peer;
    const bool has_seats = std::ranges::any_of(
        plan_.seats, [&](const Seat& seat) { return seat.order.service == order.service; });
    std::set<const NodeReport*> with_it = stopped_;
    with_it.insert(old.node);
    return (is_whole && !has_seats) || is_served(order.service, machines_, with_it) ||
           (has_seats && !is_served(order.service, machines_));
  }

  void stop(const Placed& old) {
    if (stopped_.insert(old.node).second) steps_.stop.push_back(old.seat());
  }

  void clear_up() {
    for (const Placed* old : unseated([](const Seat&) { return true; })) {
      if (can_be_spared(*old)) stop(*old);
    }
  }

  /// One node at a time, or else all at once, to keep the outage short.
  void make_way(const std::vector<const Placed*>& in_the_way) {
    const auto spare =
        std::ranges::find_if(in_the_way, [&](const Placed* old) { return can_be_spared(*old); });
    if (spare != in_the_way.end()) {
      stop(**spare);
    } else if (plan_.shortfalls.empty()) {
      for (const Placed* old : in_the_way) stop(*old);
      steps_.drops_coverage = !in_the_way.empty();
    }
  }

  const Plan& plan_;
  std::span<const Machine> machines_;
  Seating seating_;
  std::set<const NodeReport*> stopped_;
  Steps steps_;
};

}  // namespace

Difference compare(const Plan& plan, std::span<const Machine> machines) {
  const Seating seating = seating_of(plan, machines);
  Difference difference{.missing = seating.missing};
  for (const Placed& each : seating.nodes) {
    (each.has_seat ? difference.kept : difference.obsolete).push_back(each.seat());
  }
  return difference;
}

bool is_served(const std::string& model, std::span<const Machine> machines,
               const std::set<const NodeReport*>& without) {
  std::map<std::pair<std::string, std::string>, std::vector<BlockRange>> variants;
  int num_blocks = 0;
  for (const Machine& machine : machines) {
    if (const Survey* survey = machine.survey_of(model)) {
      num_blocks = std::max(num_blocks, survey->num_blocks);
    }
    for (const NodeReport& node : machine.report.nodes) {
      if (node.order.service != model) continue;
      num_blocks = std::max(num_blocks, node.order.blocks.end);
      if (without.contains(&node) || node.condition != Condition::ready) continue;
      variants[{node.progress.digest, node.progress.weights}].push_back(node.order.blocks);
    }
  }
  return std::ranges::any_of(variants, [&](const auto& variant) {
    return uncovered({0, num_blocks}, variant.second).empty();
  });
}

Steps next_steps(const Plan& plan, std::span<const Machine> machines) {
  return Rollout(plan, machines).next();
}

}  // namespace floret
