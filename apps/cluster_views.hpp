#pragma once

#include "runtime/cluster/fleet.hpp"

// A plan and a fleet, for people and for scripts.
namespace floret {

std::string plan_as_text(const ClusterFile& cluster, std::span<const Machine> machines,
                         const Plan& plan);
nlohmann::ordered_json plan_as_json(const ClusterFile& cluster, std::span<const Machine> machines,
                                    const Plan& plan);

std::string fleet_as_text(const Fleet& fleet);
nlohmann::ordered_json fleet_as_json(const Fleet& fleet);

}  // namespace floret
