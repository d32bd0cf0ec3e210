#include "runtime/cluster/machine.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/base/contains.hpp"
#include "runtime/placement/memory.hpp"

namespace floret {

std::uint64_t Machine::budget(const Gpus& gpus) const {
  if (!gpus.empty()) {
    std::uint64_t free = 0;
    for (int gpu = 0; gpu < std::ssize(report.gpu_memory); ++gpu) {
      if (contains(gpus, gpu)) free += report.gpu_memory[gpu];
    }
    return std::min(entry.max_memory.value_or(memory_to_spare(free)), free);
  }
  const std::uint64_t in_nodes =
      report.memory_used - std::min(report.memory_used, report.memory_alone);
  // Free memory comes and goes, and must not evict a node that runs.
  return entry.max_memory.value_or(
      std::max(promised(), memory_to_spare(report.memory_free + in_nodes)));
}

std::uint64_t Machine::promised(const Gpus& gpus) const {
  return std::transform_reduce(report.nodes.begin(), report.nodes.end(), std::uint64_t{0},
                               std::plus(),
                               [&](const NodeReport& n) { return n.order.memory_on(gpus); });
}

const Survey* Machine::survey_of(const std::string& service) const {
  const auto found = surveys.find(service);
  return found == surveys.end() ? nullptr : &found->second;
}

bool Seat::is_taken_by(const Machine& machine, const NodeReport& node) const {
  return agent == machine.entry.address && order.config == node.order.config &&
         node.condition != Condition::stopping;
}

bool is_coming_up(const NodeReport& node) {
  return node.condition == Condition::starting ||
         (node.condition == Condition::failed && node.restarts == 1);
}

}  // namespace floret
