#include "kernels/torch/positions.hpp"

#include <algorithm>
#include <limits>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include "kernels/torch/pages.hpp"
#include "kernels/torch/transfer.hpp"

namespace floret {
namespace {

/// Bounds the memory of a squad with several rows.
constexpr std::int64_t most_squad_keys = 1 << 14;
/// Padding up to so many keys costs less than another call.
constexpr std::int64_t free_padding = 1 << 10;
constexpr std::int64_t bias_alignment = 16;

/// `describe(segment, position)` for each token.
template <class Describe>
std::vector<std::int64_t> for_tokens(std::span<const Segment> segments, Describe describe) {
  std::vector<std::int64_t> all;
  for (const Segment& segment : segments) {
    for (int i = 0; i < segment.count; ++i) all.push_back(describe(segment, segment.position + i));
  }
  return all;
}

std::int64_t position_of(const Segment& /*segment*/, int position) { return position; }

std::int64_t slot_of(const Segment& segment, int position) {
  return std::int64_t{(*segment.pages)[position / page_tokens]} * page_tokens +
         position % page_tokens;
}

/// What is added to the scores, from the positions of [rows, queries] and [rows, keys]. The query
/// heads of one KV head are stacked as more queries: [rows, KV heads or 1, group × queries, keys].
at::Tensor score_bias(const Attention& attention, const at::Tensor& queries,
                      const at::Tensor& keys) {
  const at::Tensor key = keys.view({keys.size(0), 1, 1, 1, -1});
  const at::Tensor ahead = key - queries.view({keys.size(0), 1, 1, -1, 1});
  at::Tensor is_hidden = ahead > 0;
  if (attention.window > 0) is_hidden = is_hidden | (ahead <= -attention.window);

  const int group = attention.heads / attention.kv_heads;
  at::Tensor bias = at::zeros({group, 1, 1}, keys.options().dtype(at::kFloat));
  if (!attention.slopes.empty()) {
    const at::Tensor slopes = upload(attention.slopes, keys.device()).view({-1, group, 1, 1});
    bias = attention.has_coarse_slopes
               ? (slopes.to(at::kBFloat16) * key.to(at::kBFloat16)).to(at::kFloat) * attention.scale
               : slopes * ahead;
  }
  bias = bias.masked_fill(is_hidden, -std::numeric_limits<float>::infinity()).flatten(2, 3);
  if (bias.is_cpu()) return bias;
  // CUDA's kernel wants aligned rows, and would make them anew in each block.
  const std::int64_t count = keys.size(1);
  return at::constant_pad_nd(bias, {0, round_up(count, bias_alignment) - count})
      .narrow(3, 0, count);
}

/// The three are [rows, tokens, heads × head size], and so is the result.
at::Tensor fused_attention(const at::Tensor& queries, const at::Tensor& keys,
                           const at::Tensor& values, const at::Tensor& bias,
                           const Attention& attention) {
  const std::int64_t group = attention.heads / attention.kv_heads;
  const auto by_head = [&](const at::Tensor& x) {
    return x.unflatten(2, {-1, attention.head_size}).transpose(1, 2);
  };
  at::Tensor heads;
  // CUDA's float32 kernel needs as many heads of keys as of queries.
  if (bias.defined()) {
    const at::Tensor stacked = by_head(queries).unflatten(1, {-1, group}).flatten(2, 3);
    heads = at::scaled_dot_product_attention(stacked, by_head(keys), by_head(values), bias, 0,
                                             false, attention.scale);
    heads = heads.unflatten(2, {group, -1}).flatten(1, 2);
  } else {
    // Copies, not a stride of zero: with that, older releases overrun their output past 64 heads.
    const auto repeated = [&](const at::Tensor& x) {
      return group == 1 ? by_head(x) : by_head(x).repeat_interleave(group, 1);
    };
    heads = at::scaled_dot_product_attention(by_head(queries), repeated(keys), repeated(values), {},
                                             0, true, attention.scale);
  }
  return heads.transpose(1, 2).flatten(2);
}

}  // namespace

at::Tensor Positions::rotate(const at::Tensor& x, const Rotary& rotary, const TokenBatch& batch) {
  if (rotary != rotary_) {
    const at::Tensor positions = upload(for_tokens(batch.segments, position_of), device_);
    const at::Tensor angles = positions.view({-1, 1, 1, 1}) * upload(rotary.frequencies, device_);
    cosines_ = angles.cos() * rotary.amplitude;
    const at::Tensor sines = angles.sin() * rotary.amplitude;
    sines_ = at::cat({-sines, sines}, 2);
    rotary_ = rotary;
  }
  const at::Tensor halves = x.unflatten(1, {-1, 2, cosines_.size(3)});
  return (halves * cosines_).addcmul(halves.flip(2), sines_).flatten(1);
}

at::Tensor Positions::attend(const at::Tensor& queries, const at::Tensor& keys,
                             const at::Tensor& values, const Attention& attention,
                             const TokenBatch& batch) {
  if (attention != attention_) form_squads(attention, batch.segments);
  auto* const pages = dynamic_cast<TorchPages*>(batch.cache);
  if (pages) {
    pages->write(upload(for_tokens(batch.segments, slot_of), device_), at::cat({keys, values}, 1));
  }

  Shape tokens;
  for (const Squad& squad : squads_) tokens.push_back(squad.rows * squad.queries);
  const std::array pieces{queries.split_with_sizes(tokens), keys.split_with_sizes(tokens),
                          values.split_with_sizes(tokens)};
  std::vector<at::Tensor> outputs;
  for (const Squad& squad : squads_) {
    const auto by_row = [&](const at::Tensor& x) { return x.unflatten(0, {squad.rows, -1}); };
    const std::size_t i = outputs.size();
    const std::vector<at::Tensor> seen =
        pages ? pages->read(slots_of(squad, batch.segments)).chunk(2, 1)
              : std::vector{pieces[1][i], pieces[2][i]};
    outputs.push_back(fused_attention(by_row(pieces[0][i]), by_row(seen[0]), by_row(seen[1]),
                                      squad.bias, attention)
                          .flatten(0, 1));
  }
  return outputs.size() == 1 ? outputs.front() : at::cat(outputs);
}

void Positions::form_squads(const Attention& attention, std::span<const Segment> segments) {
  attention_ = attention;
  squads_.clear();
  const auto keys_of = [&](const Segment& segment) -> std::int64_t {
    return segment.position + segment.count - attention.first_key(segment.position);
  };
  for (std::size_t first = 0, end = 0; first < segments.size(); first = end) {
    std::int64_t longest = keys_of(segments[first]);
    std::int64_t real = longest;
    for (++end; end < segments.size() && segments[end].count == segments[first].count; ++end) {
      const std::int64_t keys = keys_of(segments[end]);
      const auto padded = static_cast<std::int64_t>(end + 1 - first) * std::max(longest, keys);
      if (padded > std::min(2 * (real + keys) + free_padding, most_squad_keys)) break;
      longest = std::max(longest, keys);
      real += keys;
    }
    squads_.push_back(make_squad(segments.subspan(first, end - first), longest));
    squads_.back().first_segment = first;
  }
}

Positions::Squad Positions::make_squad(std::span<const Segment> segments, std::int64_t keys) const {
  Squad squad{.rows = std::ssize(segments), .queries = segments.front().count};
  const at::Tensor queries =
      upload(for_tokens(segments, position_of), device_).view({squad.rows, -1});
  std::vector<std::int64_t> first_keys;
  first_keys.reserve(segments.size());
  for (const Segment& segment : segments)
    first_keys.push_back(attention_.first_key(segment.position));
  const at::Tensor positions =
      upload(first_keys, device_).unsqueeze(1) + at::arange(keys, queries.options());

  // Padding repeats the row's last key. What lies past that could be a stale NaN.
  const at::Tensor held = positions.minimum(queries.narrow(1, -1, 1));
  squad.key_pages = held.div(page_tokens, "floor");
  squad.key_places = held.remainder(page_tokens);
  const bool is_plainly_causal = attention_.slopes.empty() &&
                                 attention_.first_key(segments.front().count - 1) == 0 &&
                                 std::ranges::max(segments, {}, &Segment::position).position == 0;
  if (!is_plainly_causal) squad.bias = score_bias(attention_, queries, positions);
  return squad;
}

at::Tensor Positions::slots_of(const Squad& squad, std::span<const Segment> segments) const {
  const auto rows = segments.subspan(squad.first_segment, squad.rows);
  const auto pages_of = [](const Segment& row) { return pages_for(row.position + row.count); };
  const std::size_t longest = pages_of(std::ranges::max(rows, {}, pages_of));
  std::vector<std::int64_t> tables(rows.size() * longest);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::copy_n(rows[i].pages->begin(), pages_of(rows[i]), &tables[i * longest]);
  }
  const at::Tensor pages =
      upload(tables, device_).view({squad.rows, -1}).gather(1, squad.key_pages);
  return squad.key_places.add(pages, page_tokens).flatten();
}

}  // namespace floret
