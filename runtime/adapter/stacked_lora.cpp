#include "runtime/adapter/stacked_lora.hpp"

#include <algorithm>
#include <functional>

namespace floret {
namespace {

/// Where one layer's factors lie in those of its stack.
class Share {
public:
  /// With `apart`, the layers of an expert divide its ranks among them.
  Share(const Stack& stack, const StackedLora& lora, std::size_t expert, std::size_t index,
        bool apart)
      : layer(stack.experts[expert][index]),
        rank(apart ? lora.rank / static_cast<int>(stack.experts[expert].size()) : lora.rank),
        experts_(stack.experts.size()),
        up_row_(experts_ * lora.rank) {
    const std::size_t first_rank = apart ? index * rank : 0;
    down = lora.down.floats().subspan((expert * lora.rank + first_rank) * layer.inputs,
                                      static_cast<std::size_t>(rank) * layer.inputs);
    ups_ =
        lora.up.floats().subspan(up_row_ * index * layer.outputs + first_rank * experts_ + expert);
  }

  float& up(int output, int of_rank) const { return ups_[output * up_row_ + of_rank * experts_]; }

  /// Zeros that only stand in for a layer without LoRA. They could never learn.
  bool is_filler() const {
    for (int output = 0; output < layer.outputs; ++output) {
      for (int of_rank = 0; of_rank < rank; ++of_rank) {
        if (up(output, of_rank) != 0) return false;
      }
    }
    return std::ranges::all_of(down, [](float value) { return value == 0; });
  }

  Layer layer;
  int rank;
  std::span<float> down;  ///< [rank, inputs].

private:
  std::size_t experts_;
  std::size_t up_row_;
  std::span<float> ups_;
};

std::vector<Share> shares_of(const Stack& stack, const StackedLora& lora, bool apart) {
  std::vector<Share> shares;
  for (std::size_t expert = 0; expert < stack.experts.size(); ++expert) {
    for (std::size_t index = 0; index < stack.experts[expert].size(); ++index) {
      shares.emplace_back(stack, lora, expert, index, apart);
    }
  }
  return shares;
}

/// Whether `up` is zero wherever a layer meets the ranks of another.
bool has_ranks_apart(const Stack& stack, const StackedLora& lora) {
  if (lora.rank % std::ssize(stack.experts.front()) != 0) return false;
  auto elsewhere = std::ranges::count_if(lora.up.floats(), [](float value) { return value != 0; });
  for (const Share& share : shares_of(stack, lora, true)) {
    for (int output = 0; output < share.layer.outputs; ++output) {
      for (int rank = 0; rank < share.rank; ++rank)
        elsewhere -= share.up(output, rank) != 0 ? 1 : 0;
    }
  }
  return elsewhere == 0;
}

/// All zeros, with room for the largest rank, and the scale that all share if they do.
StackedLora lay_out(const Stack& stack, const AdapterLayout& layout) {
  StackedLora lora;
  for (const LowRank& low : layout.low_ranks) {
    if (!stack.holds(low.layer)) continue;
    lora.scale = lora.rank == 0 || lora.scale == low.scale ? low.scale : 1;
    lora.rank = std::max(lora.rank, low.rank * static_cast<int>(stack.experts.front().size()));
  }
  lora.down = Tensor::zeros(StackedLora::down_shape(stack, lora.rank));
  lora.up = Tensor::zeros(StackedLora::up_shape(stack, lora.rank));
  return lora;
}

}  // namespace

Shape StackedLora::down_shape(const Stack& stack, int rank) {
  return {std::ssize(stack.experts) * rank, stack.experts.front().front().inputs};
}

Shape StackedLora::up_shape(const Stack& stack, int rank) {
  const std::vector<Layer>& layers = stack.experts.front();
  return {std::ssize(layers) * layers.front().outputs, std::ssize(stack.experts) * rank};
}

StackedLora stack_lora(const Stack& stack, const AdapterPart& part) {
  const std::vector<LowRank>& low_ranks = part.layout().low_ranks;
  StackedLora lora = lay_out(stack, part.layout());
  for (const Share& share : shares_of(stack, lora, true)) {
    const auto low = std::ranges::find(low_ranks, share.layer.name, &LowRank::layer);
    if (low == low_ranks.end()) continue;
    const auto index = static_cast<std::size_t>(low - low_ranks.begin());
    std::ranges::copy(part.down(index).floats(), share.down.begin());
    const float factor = low->scale == lora.scale ? 1 : low->scale;
    const float* up = part.up(index).floats().data();
    for (int output = 0; output < low->outputs; ++output) {
      for (int rank = 0; rank < low->rank; ++rank) share.up(output, rank) = factor * *up++;
    }
  }
  return lora;
}

AdapterPart unstack_lora(const Stack& stack, const StackedLora& lora) {
  std::vector<Share> shares = shares_of(stack, lora, has_ranks_apart(stack, lora));
  std::erase_if(shares, std::mem_fn(&Share::is_filler));
  AdapterLayout layout;
  for (const Share& share : shares) {
    const Layer& layer = share.layer;
    layout.low_ranks.push_back({layer.name, layer.inputs, layer.outputs, share.rank, lora.scale});
  }
  AdapterPart part(std::move(layout));
  float* next = part.values().floats().data();
  for (const Share& share : shares) {
    next = std::ranges::copy(share.down, next).out;
    for (int output = 0; output < share.layer.outputs; ++output) {
      for (int rank = 0; rank < share.rank; ++rank) *next++ = share.up(output, rank);
    }
  }
  return part;
}

}  // namespace floret
