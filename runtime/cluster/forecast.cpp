#include "runtime/cluster/forecast.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace floret {
namespace {

// A node's threads and tables, and the pages of the program that it brings in.
constexpr std::uint64_t node_overhead = 8U << 20U;
constexpr double never = std::numeric_limits<double>::infinity();

}  // namespace

MemoryForecast forecast_memory(const Plan& plan, const Machine& machine) {
  MemoryForecast forecast{machine.report.memory_alone, machine.report.memory_alone};
  for (const auto& [agent, order] : plan.seats) {
    if (agent != machine.entry.address) continue;
    const Survey* survey = order.gpus.empty() ? machine.survey_of(order.service) : nullptr;
    const std::uint64_t set_aside = order.memory_on({});
    forecast.at_rest +=
        node_overhead + (survey ? survey->at_rest.of(order.blocks.size()) : set_aside);
    forecast.full += node_overhead + (survey ? survey->busy.of(order.blocks.size()) : set_aside);
  }
  return forecast;
}

double forecast_tokens_per_second(const Plan& plan, std::span<const Machine> machines,
                                  const std::string& model) {
  struct Leg {
    BlockRange blocks;
    double seconds_per_block = 0;
    double arrival = never;  // Of the fastest token that has just passed a block here.
  };
  std::vector<Leg> legs;
  int num_blocks = 0;
  double head = never;
  for (const Machine& machine : machines) {
    const Survey* survey = machine.survey_of(model);
    if (!survey) continue;
    num_blocks = survey->num_blocks;
    head = std::min(head, survey->head_in_blocks / survey->blocks_per_second);
    for (const auto& [agent, order] : plan.seats) {
      if (agent == machine.entry.address && order.service == model) {
        legs.push_back({order.blocks, 1 / survey->blocks_per_second});
      }
    }
  }
  double earliest = 0;
  for (int block = 0; block < num_blocks; ++block) {
    const double by_a_hop = std::exchange(earliest, never) + seconds_per_hop;
    for (Leg& leg : legs) {
      if (!leg.blocks.contains(block)) continue;
      leg.arrival = std::min(leg.arrival, by_a_hop) + leg.seconds_per_block;
      earliest = std::min(earliest, leg.arrival);
    }
  }
  return 1 / (earliest + head);
}

}  // namespace floret
