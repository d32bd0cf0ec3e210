#include "kernels/device.hpp"

#include <algorithm>

#include "runtime/scheduling/run_batch.hpp"

namespace floret {
namespace {

Tensor joined(std::span<const Task> tasks, Tensor Task::* part) {
  std::vector<Tensor> parts;
  for (const Task& task : tasks) parts.push_back(task.*part);
  return Tensor::concatenate(parts);
}

}  // namespace

Device::Device(const Model& model, std::size_t cache_pages, FindWeights find_weights)
    : engine_(model, cache_pages),
      page_bytes_(model.page_bytes()),
      ledger_(cache_pages),
      waiting_(ledger_, page_bytes_),
      find_weights_(std::move(find_weights)) {}

void Device::close(CacheId id, Time now) {
  waiting_.leave(id);
  engine_.release_pages(ledger_.close(id));
  waiting_.review(now);
}

void Device::run(Batch batch) {
  run_batch(std::move(batch), std::bind_front(&Device::prepare, this),
            std::bind_front(&Device::compute, this));
}

void Device::prepare(const Task& task) {
  if (task.pass != Pass::step) return;
  const auto changes = ledger_.prepare(task.cache, task.reorder, task.rows);
  engine_.release_pages(changes.released);
  for (const auto& [from, to] : changes.copies) engine_.copy_page(from, to);
}

Tensor Device::compute(std::span<const Task> tasks) {
  const Pass pass = tasks.front().pass;
  const Weights weights = find_weights_(tasks.front().blocks);
  const Tensor input = joined(tasks, &Task::input);
  std::vector<CachedRow> rows;
  std::vector<int> lengths;
  for (const Task& task : tasks) {
    for (const StepRow& row : task.rows) rows.push_back(ledger_.view(task.cache, row, task.blocks));
    lengths.insert(lengths.end(), task.lengths.begin(), task.lengths.end());
  }
  if (pass == Pass::step) return engine_.step(weights, input, rows);
  if (pass == Pass::forward) return engine_.forward(weights, input, lengths);
  return engine_.backward(*weights.front(), input, joined(tasks, &Task::output_gradient), lengths);
}

float measure_speed(const Model& model, const Device::Weights& blocks) {
  using namespace std::chrono_literals;
  Engine engine(model, blocks.size());
  CachedRow row{.position = 0, .count = 1};
  for (PageId page = 0; page < blocks.size(); ++page) row.tables.push_back({page});
  const Tensor token(DType::f32, {1, model.shape().hidden_size});
  std::ranges::fill(token.floats(), 0.5F);

  Duration best = Duration::max();
  const Time end = Clock::now() + 200ms;
  for (int tries = 0; tries < 2 || (tries < 20 && Clock::now() < end); ++tries) {
    const Time start = Clock::now();
    engine.step(blocks, token, {&row, 1});
    best = std::min(best, Clock::now() - start);
  }
  return static_cast<float>(static_cast<double>(blocks.size()) / to_seconds(best));
}

}  // namespace floret
