#include "kernels/families/ends.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"

namespace floret {

void Ends::adapt(const AdapterPart& part) {
  const std::vector<Layer> own = layers();
  for (std::size_t i = 0; i < part.layout().low_ranks.size(); ++i) {
    const LowRank& low = part.layout().low_ranks[i];
    const auto layer = std::ranges::find(own, low.layer, &Layer::name);
    check_fits(low, layer == own.end() ? nullptr : &*layer);
    if (layer->kind == Layer::Kind::table) {
      (low.layer == token_layer.name ? token_update_ : position_update_) = {low, part.down(i),
                                                                            part.up(i)};
      continue;
    }
    const std::array values{part.down(i).reshape({std::int64_t{low.rank} * low.inputs}),
                            part.up(i).reshape({std::int64_t{low.rank} * low.outputs})};
    const Site site{.layer = head_layer, .linear_outputs = head_layer.outputs};
    const PackedAdapter packed({{.low_ranks = {low}}, Tensor::concatenate(values)}, {&site, 1});
    head_update_ = packed.updates().at(site.linear);
  }
}

void Ends::check_token(TokenId id) const {
  if (id < 0 || id >= shape.vocab_size) {
    refuse("token id {} is outside the model's vocabulary of {}", id, shape.vocab_size);
  }
}

Tensor Ends::look_up(std::span<const TokenId> ids) const {
  Tensor vectors(DType::f32, {std::ssize(ids), shape.hidden_size});
  float* vector = vectors.floats().data();
  for (const TokenId id : ids) {
    check_token(id);
    tokens.embed(id, vector);
    token_update_.add(id, vector);
    vector += shape.hidden_size;
  }
  return vectors;
}

Tensor Ends::place(const Tensor& vectors, int position) const {
  Tensor placed = vectors.clone();
  if (!positions) return placed;
  const Tensor learned(DType::f32, {shape.hidden_size});
  for (int token = 0; token < placed.size(0); ++token) {
    positions->unpack(position + token, 1, {learned.floats().data(), 1});
    position_update_.add(position + token, learned.floats().data());
    placed.slice(token, token + 1).add(learned);
  }
  return placed;
}

Value Ends::score(Ops& ops, Value hidden) const {
  const Value x = ops.norm(hidden, final_norm);
  const Value scores = head.score(ops, x);
  if (!head_update_) return scores;
  return ops.add(scores, ops.linear(ops.linear(x, head_update_->down), head_update_->up));
}

std::vector<Layer> Ends::layers() const {
  if (!positions) return {token_layer, head_layer};
  return {token_layer, position_layer, head_layer};
}

void Ends::TableUpdate::add(int entry, float* vector) const {
  const std::span<const float> downs = down.floats();
  const float* row = up.floats().data();
  for (int output = 0; output < sizes.outputs; ++output, row += sizes.rank) {
    float sum = 0;
    for (int rank = 0; rank < sizes.rank; ++rank) {
      sum += row[rank] * downs[static_cast<std::size_t>(rank) * sizes.inputs + entry];
    }
    vector[output] += sizes.scale * sum;
  }
}

}  // namespace floret
