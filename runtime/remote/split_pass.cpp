#include "runtime/remote/split_pass.hpp"

#include "runtime/base/parallel.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

constexpr int share_tokens = 512;
constexpr std::size_t most_at_once = 8;

}  // namespace

/// Calls `work(blocks, index)`.
template <class Work>
void SplitPass::for_each_share(const std::stop_token& stop, Work work) const {
  const std::size_t at_once = std::min(shares_.size(), most_at_once);
  run_in_parallel(shares_.size(), at_once, stop, [&](std::size_t index, std::stop_token abandon) {
    RemoteBlocks blocks = blocks_;
    blocks.set_pass_options({weights_, static_cast<int>(at_once), std::move(abandon)});
    work(blocks, index);
  });
}

SplitPass::SplitPass(RemoteBlocks blocks, std::span<const int> lengths, const Tensor& input,
                     bool keep, const std::stop_token& stop)
    : blocks_(std::move(blocks)) {
  if (lengths.empty()) refuse("a pass needs at least one row");
  check_hidden(input, check_lengths(lengths, blocks_.model()), blocks_.model());
  for (std::int64_t token = 0; const int length : lengths) {
    if (shares_.empty() || token + length - shares_.back().begin > share_tokens) {
      shares_.push_back({token});
    }
    shares_.back().trace.lengths.push_back(length);
    shares_.back().end = token += length;
  }
  // Left to themselves, the shares might each choose another weight type.
  if (shares_.size() > 1)
    weights_ = blocks_.fastest_legs(stop).back().node.record.arithmetic.weights;
  for_each_share(stop, [&](const RemoteBlocks& remote, std::size_t index) {
    auto& [begin, end, trace] = shares_[index];
    if (keep) {
      trace = remote.trace(trace.lengths, input.slice(begin, end));
    } else {
      trace.output = remote.forward(trace.lengths, input.slice(begin, end));
    }
  });
}

Tensor SplitPass::output() const {
  Tensors outputs;
  for (const Share& share : shares_) outputs.push_back(share.trace.output);
  return Tensor::concatenate(outputs);
}

Gradients SplitPass::backward(const Tensor& output_gradient, const std::stop_token& stop) const {
  check_hidden(output_gradient, shares_.back().end, blocks_.model());
  std::vector<Gradients> each(shares_.size());
  for_each_share(stop, [&](const RemoteBlocks& remote, std::size_t index) {
    const auto& [begin, end, trace] = shares_[index];
    each[index] = remote.backward(trace, output_gradient.slice(begin, end));
  });

  Gradients sum;
  Tensors inputs;
  for (const Gradients& gradients : each) {
    inputs.push_back(gradients.input);
    for (const auto& [block, gradient] : gradients.adapter) {
      if (!sum.adapter.emplace(block, gradient).second) sum.adapter.at(block).add(gradient);
    }
  }
  sum.input = Tensor::concatenate(inputs);
  return sum;
}

}  // namespace floret
