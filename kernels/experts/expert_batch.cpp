#include "kernels/experts/expert_batch.hpp"

#include "runtime/scheduling/run_batch.hpp"

namespace floret {

int run_expert_batch(Batch batch, const FindExpert& find_expert, int threads) {
  int rows = 0;
  const auto as_they_are = [](Task&) { return std::optional<Tensor>(); };
  run_batch(std::move(batch), as_they_are, [&](std::span<const Task> tasks) {
    const Task& first = tasks.front();
    Tensors inputs{joined(tasks, &Task::input)};
    for (std::size_t i = 0; i < first.further_inputs.size(); ++i) {
      inputs.push_back(joined(tasks, [i](const Task& task) { return task.further_inputs[i]; }));
    }
    const auto expert = find_expert(first.expert.value_or(ExpertUid{}));
    Tensors outputs = first.pass == Pass::forward ? expert->forward(inputs, threads)
                                                  : expert->backward(inputs, threads);
    for (const Task& task : tasks) rows += task.tokens();
    return outputs;
  });
  return rows;
}

}  // namespace floret
