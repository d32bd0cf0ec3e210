#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/ops/form.hpp"

namespace floret {

/// The ops that depend on where tokens stand. What they work out serves all the blocks of a pass.
class Positions {
public:
  explicit Positions(at::Device device) : device_(device) {}

  at::Tensor rotate(const at::Tensor& x, const Rotary& rotary, const TokenBatch& batch);
  at::Tensor attend(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                    const Attention& attention, const TokenBatch& batch);

private:
  /// Consecutive segments of one length, which attend in one call. Their keys are padded.
  struct Squad {
    std::size_t first_segment = 0;
    std::int64_t rows = 0;
    std::int64_t queries = 0;  ///< Of each row.
    at::Tensor key_pages;      ///< [rows, keys]: where each key's page stands in the row's table.
    at::Tensor key_places;     ///< And where the key stands in that page.
    at::Tensor bias;           ///< Undefined if a causal mask is all that it needs.
  };

  void form_squads(const Attention& attention, std::span<const Segment> segments);
  Squad make_squad(std::span<const Segment> segments, std::int64_t keys) const;
  at::Tensor slots_of(const Squad& squad, std::span<const Segment> segments) const;

  at::Device device_;
  Rotary rotary_;
  at::Tensor cosines_;
  at::Tensor sines_;
  Attention attention_;
  std::vector<Squad> squads_;
};

}  // namespace floret
