#pragma once

#include "runtime/cluster/planner.hpp"

// What a plan will take, and give.
namespace floret {

struct MemoryForecast {
  std::uint64_t at_rest = 0;
  std::uint64_t full = 0;
};

/// Of an agent's whole process.
MemoryForecast forecast_memory(const Plan& plan, const Machine& machine);

/// For one stream over the fastest route, from a client as fast as the fastest machine. 0 if some
/// block has no seat.
double forecast_tokens_per_second(const Plan& plan, std::span<const Machine> machines,
                                  const std::string& model);

}  // namespace floret
