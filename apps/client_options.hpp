#pragma once

#include <vector>

#include "apps/commands.hpp"

// The flags that several commands share. `train` also reads them from its config file.
namespace floret {

std::vector<Option> swarm_options(SwarmFlags& flags);
/// Those too.
std::vector<Option> model_options(ModelFlags& flags);

}  // namespace floret
