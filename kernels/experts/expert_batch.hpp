#pragma once

#include "kernels/experts/expert.hpp"
#include "runtime/scheduling/task.hpp"

namespace floret {

using FindExpert = std::function<std::shared_ptr<Expert>(const ExpertUid&)>;

/// Joins the rows of one expert's tasks, and gives each task its own of the results. Returns
/// how many rows it has computed.
int run_expert_batch(Batch batch, const FindExpert& find_expert, int threads);

}  // namespace floret
