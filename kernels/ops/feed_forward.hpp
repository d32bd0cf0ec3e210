#pragma once

#include "kernels/ops/ops.hpp"

namespace floret {

struct GatedMlp {
  Linear gate_up;
  Linear down;
  Activation activation{};

  Value operator()(Ops& ops, Value x) const {
    const int inner = down.weight.inputs();
    const auto [gate, up] = ops.linear(x, gate_up).split(inner, inner);
    return ops.linear(ops.gated(gate, up, activation), down);
  }
};

struct Mixture {
  Linear router;
  std::vector<GatedMlp> experts;
  int chosen = 1;            ///< For each token.
  bool renormalises = true;  ///< The weights of a token's experts add up to one.

  Value operator()(Ops& ops, Value x) const { return ops.mix(x, ops.linear(x, router), *this); }
};

}  // namespace floret
