#include "kernels/device.hpp"

#include <algorithm>

#include "runtime/cache/ragged_input.hpp"
#include "runtime/scheduling/run_batch.hpp"

namespace floret {
namespace {

void shorten(Task& prompt, int tokens) {
  RaggedInput front = RaggedInput{prompt.rows, prompt.input}.take(tokens);
  prompt.rows = std::move(front.rows);
  prompt.input = std::move(front.hidden);
}

}  // namespace

Device::Device(const Model& model, std::size_t cache_pages, bool keeps_prefixes,
               FindWeights find_weights)
    : engine_(model, cache_pages),
      page_bytes_(model.page_bytes()),
      ledger_(cache_pages),
      waiting_(ledger_, page_bytes_, std::bind_front(&Device::release, this)),
      keeps_prefixes_(keeps_prefixes),
      prefixes_(ledger_, page_bytes_, std::bind_front(&Engine::release_pages, &engine_)),
      find_weights_(std::move(find_weights)) {}

void Device::close(CacheId id, Time now) {
  waiting_.leave(id);
  release(id);
  waiting_.review(now);
}

void Device::release(CacheId id) {
  prefixes_.close(id);
  engine_.release_pages(ledger_.close(id));
}

Device::Computed Device::run(Batch batch) {
  Computed computed{.at = Clock::now()};
  waiting_.let_grow(batch);
  run_batch(std::move(batch), std::bind_front(&Device::prepare, this),
            [&](std::span<const Task> tasks) {
              Tensor output = compute(tasks);
              for (const Task& task : tasks) {
                computed.tokens += task.tokens();
                computed.onward += task.is_onward ? task.tokens() : 0;
              }
              computed.at = Clock::now();
              return output;
            });
  return computed;
}

std::optional<Tensor> Device::prepare(Task& task) {
  if (task.pass != Pass::step) return std::nullopt;
  if (task.is_prompt) {
    const int tokens = keeps_prefixes_ ? prefixes_.tokens_to_compute(task, task.slice) : task.slice;
    if (tokens == 0) return prefixes_.reuse(task);
    shorten(task, tokens);
  }
  if (keeps_prefixes_) prefixes_.prepare(task);
  const auto changes = ledger_.prepare(task.cache, task.reorder, task.rows);
  engine_.release_pages(changes.released);
  for (const auto& [from, to] : changes.copies) engine_.copy_page(from, to);
  return std::nullopt;
}

Tensor Device::compute(std::span<const Task> tasks) {
  const Pass pass = tasks.front().pass;
  const Weights weights = find_weights_(tasks.front().blocks);
  const Tensor input = joined(tasks, &Task::input);
  std::vector<CachedRow> rows;
  std::vector<int> lengths;
  for (const Task& task : tasks) {
    for (const StepRow& row : task.rows) {
      rows.emplace_back(ledger_.view(task.cache, row, task.blocks)).adapters = task.adapters;
    }
    lengths.insert(lengths.end(), task.lengths.begin(), task.lengths.end());
  }
  if (pass == Pass::step) {
    Tensor output = engine_.step(weights, input, rows);
    if (keeps_prefixes_) keep_prefixes(tasks, output);
    return output;
  }
  const Task& first = tasks.front();
  if (pass == Pass::forward) return engine_.forward(weights, input, lengths, first.adapters);
  return engine_.backward(*weights.front(), input, joined(tasks, &Task::output_gradient), lengths,
                          first.adapters, first.adapter_gradient);
}

void Device::keep_prefixes(std::span<const Task> steps, const Tensor& output) {
  std::int64_t offset = 0;
  for (const Task& step : steps) {
    prefixes_.record(step, output.slice(offset, offset + step.tokens()));
    offset += step.tokens();
  }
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
