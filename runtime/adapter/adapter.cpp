#include "runtime/adapter/adapter.hpp"

#include <cmath>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

// With these, no sum of products overflows.
constexpr int max_width = 1 << 24;
constexpr std::size_t max_low_ranks = 1024;

bool is_within(int value, int least, int most) { return value >= least && value <= most; }

std::int64_t size_of(const LowRank& low) {
  return std::int64_t{low.rank} * (low.inputs + low.outputs);
}

Tensor view(const Tensor& values, std::int64_t offset, std::int64_t rows, std::int64_t columns) {
  return values.slice(offset, offset + rows * columns).reshape({rows, columns});
}

}  // namespace

std::int64_t AdapterLayout::size() const {
  if (!is_within(prompt_length, 0, max_width) || !is_within(hidden_size, 0, max_width)) {
    refuse("a prompt cannot be [{}, {}]", prompt_length, hidden_size);
  }
  if (low_ranks.size() > max_low_ranks) refuse("a block may adapt {} layers", max_low_ranks);
  std::int64_t values = std::int64_t{prompt_length} * hidden_size;
  for (const LowRank& low : low_ranks) {
    if (!is_within(low.rank, 1, max_rank)) {
      refuse("the rank of {} is {}, but must be from 1 to {}", low.layer, low.rank, max_rank);
    }
    if (!is_within(low.inputs, 1, max_width) || !is_within(low.outputs, 1, max_width)) {
      refuse("{} cannot have {} inputs and {} outputs", low.layer, low.inputs, low.outputs);
    }
    if (!std::isfinite(low.scale)) refuse("the scale of {} is not finite", low.layer);
    values += size_of(low);
  }
  return values;
}

AdapterPart::AdapterPart(AdapterLayout layout)
    : layout_(std::move(layout)), values_(Tensor::zeros({layout_.size()})) {}

AdapterPart::AdapterPart(AdapterLayout layout, Tensor values)
    : layout_(std::move(layout)), values_(std::move(values)) {
  const Shape expected{layout_.size()};
  if (values_.dtype() != DType::f32 || values_.shape() != expected) {
    refuse("expected an adapter's values as f32 {}, not {} {}", to_string(expected),
           name_of(values_.dtype()), to_string(values_.shape()));
  }
}

Tensor AdapterPart::prompt() const {
  return view(values_, 0, layout_.prompt_length, layout_.hidden_size);
}

Tensor AdapterPart::down(std::size_t low_rank) const {
  const LowRank& low = layout_.low_ranks.at(low_rank);
  return view(values_, offset_of(low_rank), low.rank, low.inputs);
}

Tensor AdapterPart::up(std::size_t low_rank) const {
  const LowRank& low = layout_.low_ranks.at(low_rank);
  const std::int64_t offset = offset_of(low_rank) + std::int64_t{low.rank} * low.inputs;
  return view(values_, offset, low.outputs, low.rank);
}

std::int64_t AdapterPart::offset_of(std::size_t low_rank) const {
  std::int64_t offset = std::int64_t{layout_.prompt_length} * layout_.hidden_size;
  for (std::size_t i = 0; i < low_rank; ++i) offset += size_of(layout_.low_ranks[i]);
  return offset;
}

std::vector<Tensor> Adapter::values() const {
  std::vector<Tensor> all{ends.values()};
  for (const AdapterPart& block : blocks) all.push_back(block.values());
  return all;
}

Adapter Adapter::zeros() const {
  Adapter zero{AdapterPart(ends.layout())};
  for (const AdapterPart& block : blocks) zero.blocks.emplace_back(block.layout());
  return zero;
}

}  // namespace floret
