#include "runtime/scheduling/run_batch.hpp"

namespace floret {
namespace {

using Compute = std::function<Outcome(std::span<const Task>)>;

Outcome attempt(std::span<const Task> tasks, const Compute& compute) {
  try {
    return compute(tasks);
  } catch (const std::exception& error) {
    return as_error(error);
  }
}

Outcome share_of(const Outcome& whole, std::int64_t begin, std::int64_t end) {
  if (const auto* output = std::get_if<Tensor>(&whole)) return output->slice(begin, end);
  Tensors shares;
  for (const Tensor& output : std::get<Tensors>(whole)) shares.push_back(output.slice(begin, end));
  return shares;
}

}  // namespace

Tensor joined(std::span<const Task> tasks, const std::function<Tensor(const Task&)>& part) {
  Tensors parts;
  for (const Task& task : tasks) parts.push_back(part(task));
  return Tensor::concatenate(parts);
}

void run_batch(Batch batch, const std::function<std::optional<Tensor>(Task&)>& prepare,
               const Compute& compute) {
  Batch ready;
  for (Task& task : batch) {
    if (task.cancelled.stop_requested()) continue;
    try {
      if (auto output = prepare(task)) {
        task.done(Reused{std::move(*output)});
      } else {
        ready.push_back(std::move(task));
      }
    } catch (const std::exception& error) {
      task.done(as_error(error));
    }
  }
  if (ready.size() > 1) {
    const Outcome together = attempt(ready, compute);
    if (!std::holds_alternative<Error>(together)) {
      std::int64_t offset = 0;
      for (Task& task : ready) {
        task.done(share_of(together, offset, offset + task.tokens()));
        offset += task.tokens();
      }
      return;
    }
  }
  for (Task& task : ready) task.done(attempt({&task, 1}, compute));
}

}  // namespace floret
