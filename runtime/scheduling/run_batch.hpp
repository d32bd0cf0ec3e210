#pragma once

#include <functional>
#include <optional>
#include <span>

#include "runtime/scheduling/task.hpp"

namespace floret {

/// Runs the tasks that are still wanted and gives each its part of the output.
/// `prepare` sees each task once, and may shorten it, or return an output that needs no pass.
/// `compute` returns [tokens, …] for the tasks that it is given; if it throws for several, it gets
/// each again alone, so that only the one at fault fails.
void run_batch(Batch batch, const std::function<std::optional<Tensor>(Task&)>& prepare,
               const std::function<Outcome(std::span<const Task>)>& compute);

/// One tensor of each task, one after another.
Tensor joined(std::span<const Task> tasks, const std::function<Tensor(const Task&)>& part);

}  // namespace floret
