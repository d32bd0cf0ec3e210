#pragma once

#include <optional>

#include "kernels/ops/ops.hpp"

namespace floret {

/// A column for each token, so that tied embeddings and head are the same weights.
struct TokenColumns {
  Linear common;
  std::optional<Linear> rare;  ///< The later tokens, where they are kept in fewer bits.

  void embed(int token, float* out) const {
    const int first_rare = common.weight.outputs();
    if (rare && token >= first_rare) {
      rare->weight.unpack(token - first_rare, 1, {out, 1});
    } else {
      common.weight.unpack(token, 1, {out, 1});
    }
  }

  Value score(Ops& ops, Value x) const {
    const Value scores = ops.linear(x, common);
    return rare ? ops.join(scores, ops.linear(x, *rare)) : scores;
  }
};

}  // namespace floret
