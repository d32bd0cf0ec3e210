#include "runtime/cluster/planner.hpp"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/units.hpp"

namespace floret {
namespace {

/// Experts are a model of one block.
constexpr BlockRange one_node{0, 1};

/// Whom a gap goes to: the fastest machine, or else whichever leaves the least memory unusable.
enum class Aim { speed, fit };

bool overlap_in_part(const Gpus& some, const Gpus& others) {
  return std::ranges::find_first_of(some, others) != some.end() &&
         std::set(some.begin(), some.end()) != std::set(others.begin(), others.end());
}

/// One attempt at a plan.
class Draft {
public:
  Draft(const ClusterFile& cluster, std::span<const Machine> machines)
      : cluster_(cluster), machines_(machines) {
    for (const Machine& machine : machines) {
      plan_.seats.push_back(
          {machine.entry.address, {.config = cluster.config_for({}, machine.entry)}});
    }
    for (const Service& service : cluster.services) {
      for (const Pin& pin : service.pins) seat_pin(service, pin);
    }
  }

  /// Those that are of use, with the file's settings.
  void keep_running(NodeKind kind) {
    for (const Service& service : cluster_.services) {
      if (service.kind != kind) continue;
      const std::ptrdiff_t first = std::ssize(plan_.seats);
      for (const auto& [machine, node] : running(service)) keep(service, *machine, node->order);
      for (std::ptrdiff_t i = std::ssize(plan_.seats) - 1; i >= first; --i) {
        const auto seat = plan_.seats.begin() + i;
        if (short_of(service, service.replicas + 1, seat->order.blocks).empty()) {
          plan_.seats.erase(seat);
        }
      }
    }
  }

  /// Before any blocks can take their room.
  void bring_back_trained_experts() {
    for (const Service& service : cluster_.services) {
      for (const Machine& machine : machines_) {
        const Survey* survey = machine.survey_of(service.name);
        if (!survey || !survey->has_checkpoints || held_on(machine, service) > 0) continue;
        if (short_of(service, service.replicas, one_node).empty()) break;
        if (const auto order = order_for(service, machine, one_node))
          seat_or_complain(machine, *order);
      }
    }
  }

  Plan finish(Aim aim) && {
    for (int copy = 1; copy <= std::ssize(machines_); ++copy) {
      for (const Service& service : cluster_.services) {
        if (copy <= service.replicas && !reason_to_wait(service)) fill(service, copy, aim);
      }
    }
    for (const Service& service : cluster_.services) note_shortfall(service);
    return std::move(plan_);
  }

private:
  using Running = std::pair<const Machine*, const NodeReport*>;

  /// Why new experts might take the place of some that have learnt.
  std::optional<std::string> reason_to_wait(const Service& service) const {
    if (service.kind != NodeKind::experts) return std::nullopt;
    const bool saves = service.settings.contains("checkpoint_dir");
    for (const Machine& machine : machines_) {
      if (held_on(machine, service) > 0) continue;
      const std::string agent = to_string(machine.entry.address);
      const Survey* survey = machine.survey_of(service.name);
      if (survey && survey->has_checkpoints) return agent + " has their checkpoints, and no room";
      if (!survey &&
          (saves || std::ranges::count(running(service), &machine, &Running::first) > 0)) {
        return agent +
               R"( cannot host them, and may have trained some; if not, place them with "nodes")";
      }
    }
    const auto is_running = [](const Machine& each) { return !each.report.nodes.empty(); };
    const bool may_have_learnt = saves || std::ranges::any_of(machines_, is_running);
    if (!may_have_learnt || machines_.size() == cluster_.agents.size()) return std::nullopt;
    return "an agent is away; to give it up, take it out of the file";
  }

  template <class Amount>
  auto sum_on(const Machine& machine, Amount amount) const {
    decltype(amount(NodeOrder{})) sum = 0;
    for (const Seat& seat : plan_.seats) {
      if (seat.agent == machine.entry.address) sum += amount(seat.order);
    }
    return sum;
  }

  /// A node spreads itself by what is free as it starts, so nothing tells how much it would leave
  /// on just some of its GPUs.
  const NodeOrder* clash_on(const Machine& machine, const Gpus& gpus) const {
    const auto seat = std::ranges::find_if(plan_.seats, [&](const Seat& each) {
      return each.agent == machine.entry.address && overlap_in_part(each.order.gpus, gpus);
    });
    return seat == plan_.seats.end() ? nullptr : &seat->order;
  }

  bool complain_of_clash(const Machine& machine, const std::string& service, const Gpus& gpus) {
    const NodeOrder* other = clash_on(machine, gpus);
    if (!other) return false;
    const std::string complaint = fmt::format(
        "on {}, {} would use cuda:{} and {} uses cuda:{}; give them the same device, or no GPU in "
        "common",
        to_string(machine.entry.address), service, fmt::join(gpus, ",cuda:"), other->service,
        fmt::join(other->gpus, ",cuda:"));
    if (!contains(plan_.shortfalls, complaint)) plan_.shortfalls.push_back(complaint);
    return true;
  }

  std::uint64_t room_on(const Machine& machine, const Gpus& gpus) const {
    if (clash_on(machine, gpus)) return 0;
    const std::uint64_t taken =
        sum_on(machine, [&](const NodeOrder& each) { return each.memory_on(gpus); });
    return machine.budget(gpus) - std::min(machine.budget(gpus), taken);
  }

  /// How many of these blocks the machine has already.
  int held_on(const Machine& machine, const Service& service,
              BlockRange blocks = {0, max_model_depth}) const {
    return sum_on(machine, [&](const NodeOrder& each) {
      return each.service == service.name ? each.blocks.overlap(blocks).size() : 0;
    });
  }

  const Survey* any_survey(const Service& service) const {
    for (const Machine& machine : machines_) {
      if (const Survey* survey = machine.survey_of(service.name)) return survey;
    }
    return nullptr;
  }

  /// The parts of `blocks` that have fewer copies than that.
  std::vector<BlockRange> short_of(const Service& service, int copies, BlockRange blocks) const {
    std::vector<BlockRange> enough;
    for (int block = blocks.begin; block < blocks.end; ++block) {
      const auto holds = [&](const Seat& seat) {
        return seat.order.service == service.name && seat.order.blocks.contains(block);
      };
      if (std::ranges::count_if(plan_.seats, holds) >= copies) enough.push_back({block, block + 1});
    }
    return uncovered(blocks, enough);
  }

  /// Nothing if the machine cannot open the model, unless it runs that very node already.
  std::optional<NodeOrder> order_for(const Service& service, const Machine& machine,
                                     BlockRange blocks) const {
    NodeOrder order{service.kind, service.name, blocks,
                    cluster_.config_for(service, machine.entry, blocks)};
    for (const NodeReport& node : machine.report.nodes) {
      if (node.order.config == order.config) return node.order;
    }
    const Survey* survey = machine.survey_of(service.name);
    if (!survey || blocks.end > survey->num_blocks) return std::nullopt;
    order.memory = survey->full.of(blocks.size());
    order.gpus = survey->gpus;
    return order;
  }

  void seat_pin(const Service& service, const Pin& pin) {
    if (const Survey* survey = any_survey(service); survey && pin.blocks.end > survey->num_blocks) {
      refuse("{} has {} blocks, so it has no blocks {}", service.name, survey->num_blocks,
             to_string(pin.blocks));
    }
    const auto machine = std::ranges::find(machines_, pin.agent,
                                           [](const Machine& each) { return each.entry.address; });
    const auto order =
        machine == machines_.end() ? std::nullopt : order_for(service, *machine, pin.blocks);
    if (order) seat_or_complain(*machine, *order);
  }

  void seat_or_complain(const Machine& machine, const NodeOrder& order) {
    if (complain_of_clash(machine, order.service, order.gpus)) return;
    if (const std::uint64_t room = room_on(machine, order.gpus); order.memory > room) {
      plan_.shortfalls.push_back(fmt::format("{} is lacking on {}, for its node of {}",
                                             format_size(order.memory - room),
                                             to_string(machine.entry.address), order.service));
    } else {
      plan_.seats.push_back({machine.entry.address, order});
    }
  }

  /// Those most worth keeping first: blocks that are loaded, and experts that have learnt longest.
  std::vector<Running> running(const Service& service) const {
    std::vector<Running> nodes;
    for (const Machine& machine : machines_) {
      for (const NodeReport& node : machine.report.nodes) {
        if (node.order.service == service.name && node.condition != Condition::stopping) {
          nodes.emplace_back(&machine, &node);
        }
      }
    }
    std::ranges::stable_sort(nodes, {}, [&](const Running& each) {
      const NodeReport& node = *each.second;
      return std::tuple(service.kind == NodeKind::blocks && node.condition != Condition::ready,
                        node.order.created, node.order.serial);
    });
    return nodes;
  }

  void keep(const Service& service, const Machine& machine, const NodeOrder& node) {
    const auto order = order_for(service, machine, node.blocks);
    if (!order || held_on(machine, service, node.blocks) > 0) return;
    const bool fits = order->memory <= room_on(machine, order->gpus) &&
                      held_on(machine, service) + node.blocks.size() <= service.most_blocks;
    if (fits || service.kind == NodeKind::experts) seat_or_complain(machine, *order);
  }

  /// As much of the gap's beginning as the machine could take.
  BlockRange share_of(const Service& service, const Machine& machine, BlockRange gap) const {
    BlockRange share{gap.begin, gap.begin};
    const Survey* survey = machine.survey_of(service.name);
    if (!survey) return share;
    const std::uint64_t room = room_on(machine, survey->gpus);
    const int most = std::min(gap.size(), service.most_blocks - held_on(machine, service));
    while (share.size() < most && survey->full.of(share.size() + 1) <= room &&
           held_on(machine, service, {share.end, share.end + 1}) == 0) {
      ++share.end;
    }
    return share;
  }

  /// Lower is better.
  double cost_of(const Service& service, const Machine& machine, BlockRange share, Aim aim) const {
    // Filling one machine up before the next never leaves it with only blocks that it has already.
    if (aim == Aim::fit) return held_on(machine, service) > 0 ? 0 : 1.0 / share.size();
    const int rivals = sum_on(machine, [&](const NodeOrder& each) {
      return each.kind != NodeKind::peer && each.service != service.name ? 1 : 0;
    });
    return (1 + rivals) / machine.surveys.at(service.name).blocks_per_second +
           seconds_per_hop / share.size();
  }

  std::optional<Seat> best_seat(const Service& service, BlockRange gap, Aim aim) const {
    std::optional<Seat> best;
    double least = 0;
    for (const Machine& machine : machines_) {
      const BlockRange share = share_of(service, machine, gap);
      if (share.empty()) continue;
      const double cost = cost_of(service, machine, share, aim);
      if (best && cost >= least) continue;
      if (const auto order = order_for(service, machine, share)) {
        best = {machine.entry.address, *order};
        least = cost;
      }
    }
    return best;
  }

  void fill(const Service& service, int copies, Aim aim) {
    const Survey* survey = any_survey(service);
    if (!survey) return;
    for (BlockRange gap : short_of(service, copies, {0, survey->num_blocks})) {
      while (const auto seat = best_seat(service, gap, aim)) {
        plan_.seats.push_back(*seat);
        gap.begin = seat->order.blocks.end;
      }
    }
  }

  void note_shortfall(const Service& service) {
    const auto able = std::ranges::count_if(
        machines_, [&](const Machine& each) { return each.survey_of(service.name) != nullptr; });
    if (able == 0) {
      plan_.unserved_models += service.kind == NodeKind::blocks ? 1 : 0;
      plan_.shortfalls.push_back(fmt::format("no agent can host {}", service.name));
      return;
    }
    const Survey& survey = *any_survey(service);
    std::uint64_t lacking = 0;
    int missing = 0;
    for (int copy = 1; copy <= service.replicas; ++copy) {
      for (const BlockRange gap : short_of(service, copy, {0, survey.num_blocks})) {
        lacking += survey.full.of(gap.size());
        missing += gap.size();
      }
    }
    if (missing == 0) return;
    if (const auto reason = reason_to_wait(service)) {
      plan_.shortfalls.push_back(
          fmt::format("no new experts {} start while {}", service.name, *reason));
      return;
    }
    if (service.kind == NodeKind::blocks && !short_of(service, 1, {0, survey.num_blocks}).empty()) {
      ++plan_.unserved_models;
    }
    for (const Machine& machine : machines_) {
      if (const Survey* own = machine.survey_of(service.name)) {
        complain_of_clash(machine, service.name, own->gpus);
      }
    }
    const int wanted = service.replicas * survey.num_blocks;
    const bool lacks_agents = able * std::min(service.most_blocks, survey.num_blocks) < wanted;
    plan_.shortfalls.push_back(
        fmt::format("{} is lacking{} for {} of the {} {} of {}", format_size(lacking),
                    lacks_agents ? ", on another agent," : "", missing, wanted,
                    service.kind == NodeKind::blocks ? "blocks to host" : "nodes", service.name));
  }

  const ClusterFile& cluster_;
  std::span<const Machine> machines_;
  Plan plan_;
};

}  // namespace

Plan plan_cluster(const ClusterFile& cluster, std::span<const Machine> machines) {
  std::vector<Plan> attempts;
  for (const bool keeps_blocks : {true, false}) {
    for (const Aim aim : {Aim::speed, Aim::fit}) {
      Draft draft(cluster, machines);
      draft.keep_running(NodeKind::experts);
      draft.bring_back_trained_experts();
      if (keeps_blocks) draft.keep_running(NodeKind::blocks);
      attempts.push_back(std::move(draft).finish(aim));
      if (attempts.back().shortfalls.empty()) return attempts.back();
    }
  }
  return *std::ranges::min_element(attempts, {}, &Plan::unserved_models);
}

}  // namespace floret
