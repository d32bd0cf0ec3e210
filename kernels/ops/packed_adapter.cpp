#include "kernels/ops/packed_adapter.hpp"

#include <algorithm>

#include "kernels/torch/residence.hpp"
#include "runtime/base/error.hpp"

namespace floret {
namespace {

/// Each row of `columns` is a column of the matrix.
void pack_columns(PackedMatrix& matrix, int first, const Tensor& columns) {
  const auto stride = static_cast<std::size_t>(columns.size(1));
  std::ignore = matrix.pack(first, static_cast<int>(columns.size(0)),
                            {columns.bytes().data(), DType::f32, stride, 1});
}

}  // namespace

void check_fits(const LowRank& low, const Layer* layer) {
  if (!layer)
    refuse("the adapter names {}, which is no layer of that part of the model", low.layer);
  if (layer->inputs != low.inputs || layer->outputs != low.outputs) {
    refuse("{} has {} inputs and {} outputs, but the adapter is for {} and {}", low.layer,
           layer->inputs, layer->outputs, low.inputs, low.outputs);
  }
}

PackedAdapter::PackedAdapter(const AdapterPart& part, std::span<const Site> sites,
                             std::optional<DeviceName> device)
    : layout_(part.layout()), prompt_(part.prompt().clone()), bytes_(prompt_.bytes().size()) {
  std::map<int, int> ranks;
  for (const LowRank& low : layout_.low_ranks) {
    const auto site =
        std::ranges::find_if(sites, [&](const Site& each) { return each.layer.name == low.layer; });
    check_fits(low, site == sites.end() ? nullptr : &site->layer);
    if (std::ranges::count(layout_.low_ranks, low.layer, &LowRank::layer) > 1) {
      refuse("the adapter names {} twice", low.layer);
    }
    shares_.push_back({*site, ranks[site->linear]});
    ranks[site->linear] += low.rank;
  }
  for (const auto& [site, first_rank] : shares_) {
    if (first_rank == 0) updates_[site.linear] = pack(part, site, ranks[site.linear]);
  }
  if (!device) return;
  resident_prompt_ = copy_to(*device, prompt_);
  for (auto& [linear, update] : updates_) {
    move_to(*device, update.down);
    move_to(*device, update.up);
  }
}

const Update* PackedAdapter::update_of(const Linear& linear) const {
  const auto found = updates_.find(linear.number);
  return found == updates_.end() ? nullptr : &found->second;
}

Update PackedAdapter::pack(const AdapterPart& part, const Site& site, int ranks) {
  Update update{{allocate(site.layer.inputs, ranks)}, {allocate(ranks, site.linear_outputs)}};
  const Tensor ups = Tensor::zeros({site.linear_outputs, ranks});
  for (std::size_t i = 0; i < shares_.size(); ++i) {
    const Share& share = shares_[i];
    if (share.site.linear != site.linear) continue;
    pack_columns(update.down.weight, share.first_rank, part.down(i));
    const LowRank& low = layout_.low_ranks[i];
    const Rows from = rows_of(part.up(i));
    const Rows to = rows_of(ups).from(0, share.first_rank);
    for (int output = 0; output < low.outputs; ++output) {
      std::transform(from[output], from[output] + low.rank, to[share.site.column_of(output)],
                     [&](float value) { return value * low.scale; });
    }
  }
  pack_columns(update.up.weight, 0, ups);
  return update;
}

PackedMatrix PackedAdapter::allocate(int inputs, int outputs) {
  const auto memory =
      std::make_shared<Tensor>(Tensor::zeros({inputs, round_up(outputs, panel_width)}));
  bytes_ += memory->bytes().size();
  return {WeightType::f32, inputs, outputs, {memory, memory->bytes().data()}};
}

void PackedAdapter::gather(int linear, Rows down, Rows up, const AdapterPart& gradient) const {
  for (std::size_t i = 0; i < shares_.size(); ++i) {
    const auto& [site, first_rank] = shares_[i];
    if (site.linear != linear) continue;
    const LowRank& low = layout_.low_ranks[i];
    const Rows own_down = rows_of(gradient.down(i));
    const Rows own_up = rows_of(gradient.up(i));
    for (int rank = 0; rank < low.rank; ++rank) {
      for (int input = 0; input < low.inputs; ++input) {
        own_down[rank][input] += down[input][first_rank + rank];
      }
      for (int output = 0; output < low.outputs; ++output) {
        own_up[output][rank] += low.scale * up[first_rank + rank][site.column_of(output)];
      }
    }
  }
}

}  // namespace floret
