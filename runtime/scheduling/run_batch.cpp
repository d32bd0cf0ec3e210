#include "runtime/scheduling/run_batch.hpp"

namespace floret {
namespace {

using Compute = std::function<Tensor(std::span<const Task>)>;

Outcome attempt(std::span<const Task> tasks, const Compute& compute) {
  try {
    return compute(tasks);
  } catch (const std::exception& error) {
    return as_error(error);
  }
}

}  // namespace

void run_batch(Batch batch, const std::function<std::optional<Tensor>(Task&)>& prepare,
               const Compute& compute) {
  Batch ready;
  for (Task& task : batch) {
    if (task.cancelled.stop_requested()) continue;
    try {
      if (auto output = prepare(task)) {
        task.done(std::move(*output));
      } else {
        ready.push_back(std::move(task));
      }
    } catch (const std::exception& error) {
      task.done(as_error(error));
    }
  }
  if (ready.size() > 1) {
    const Outcome together = attempt(ready, compute);
    if (const auto* output = std::get_if<Tensor>(&together)) {
      std::int64_t offset = 0;
      for (Task& task : ready) {
        task.done(output->slice(offset, offset + task.tokens()));
        offset += task.tokens();
      }
      return;
    }
  }
  for (Task& task : ready) task.done(attempt({&task, 1}, compute));
}

}  // namespace floret
