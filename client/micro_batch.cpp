#include "client/micro_batch.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/rounding.hpp"

namespace floret {
namespace {

// The last token predicts nothing, so it need not pass the blocks.
int length_of(const Example& example, const Tensor& prompt) {
  return static_cast<int>(prompt.size(0) + std::ssize(example.ids) - 1);
}

}  // namespace

MicroBatch::MicroBatch(std::span<const Example> examples, Tensor prompt)
    : examples_(examples), prompt_(std::move(prompt)) {
  for (const Example& example : examples) lengths_.push_back(length_of(example, prompt_));
}

std::vector<MicroBatch> MicroBatch::cut(std::span<const Example> examples, const Tensor& prompt,
                                        int tokens) {
  std::int64_t left = 0;
  for (const Example& example : examples) {
    if (example.first_target < 1 || example.targets() < 1)
      refuse("an example has no token to predict");
    left += length_of(example, prompt);
  }
  std::vector<MicroBatch> batches;
  while (!examples.empty()) {
    const std::int64_t even_share = left / divide_up<std::int64_t>(left, tokens);
    std::int64_t taken = 0;
    std::size_t count = 0;
    do {
      taken += length_of(examples[count++], prompt);
    } while (count < examples.size() && taken < even_share &&
             taken + length_of(examples[count], prompt) <= tokens);
    batches.push_back({examples.first(count), prompt});
    examples = examples.subspan(count);
    left -= taken;
  }
  return batches;
}

/// Calls `action(example, begin, end)` with each one's place among the tokens.
template <class Action>
void MicroBatch::for_each_row(Action action) const {
  std::int64_t begin = 0;
  for (std::size_t row = 0; row < examples_.size(); begin += lengths_[row++]) {
    action(examples_[row], begin, begin + lengths_[row]);
  }
}

Tensor MicroBatch::embed(Engine& engine, const Ends& ends) const {
  const auto lead = static_cast<int>(prompt_.size(0));
  const Tensor prompt = lead > 0 ? engine.embed(ends, prompt_, 0) : Tensor();
  std::vector<Tensor> pieces;
  for (const Example& example : examples_) {
    if (lead > 0) pieces.push_back(prompt);
    pieces.push_back(
        engine.embed(ends, std::span(example.ids).first(example.ids.size() - 1), lead));
  }
  return Tensor::concatenate(pieces);
}

// The head is as costly as several blocks, so only the rows that predict a target pass it.
double MicroBatch::loss(Engine& engine, const Ends& ends, const Tensor& output, float weight,
                        const Tensor& gradient) const {
  std::vector<Tensor> pieces;
  std::vector<TokenId> targets;
  std::vector<std::int64_t> starts;
  for_each_row([&](const Example& example, std::int64_t, std::int64_t end) {
    const auto ids = example.ids.begin();
    for (const TokenRange& run : example.target_runs()) {
      starts.push_back(end - std::ssize(example.ids) + run.begin);
      pieces.push_back(output.slice(starts.back(), starts.back() + run.size()));
      targets.insert(targets.end(), ids + run.begin, ids + run.end);
    }
  });
  const Tensor hidden = Tensor::concatenate(pieces);
  if (gradient.bytes().empty()) return engine.loss(ends, hidden, targets);

  const Tensor gathered(DType::f32, hidden.shape());
  const double total = engine.loss(ends, hidden, targets, weight, gathered);
  std::int64_t done = 0;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const std::int64_t rows = pieces[i].size(0);
    std::ranges::copy(gathered.slice(done, done + rows).floats(),
                      gradient.slice(starts[i], starts[i] + rows).floats().begin());
    done += rows;
  }
  return total;
}

// Every row has the same prompt at the same positions, so their gradients can go back as one.
void MicroBatch::add_prompt_gradient(Engine& engine, const Ends& ends, const Tensor& input_gradient,
                                     const Tensor& sum) const {
  if (prompt_.size(0) == 0) return;
  const Tensor embedded = Tensor::zeros(prompt_.shape());
  for_each_row([&](const Example&, std::int64_t begin, std::int64_t) {
    embedded.add(input_gradient.slice(begin, begin + prompt_.size(0)));
  });
  sum.add(engine.embed_backward(ends, prompt_, embedded));
}

}  // namespace floret
