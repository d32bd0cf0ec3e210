#pragma once

#include "runtime/adapter/stack.hpp"

namespace floret {

/// LoRA on a stack, as PEFT holds it. The layers of an expert share its ranks.
struct StackedLora {
  int rank = 0;
  float scale = 1;
  Tensor down;  ///< [experts, rank, inputs], with the first two as one.
  Tensor up;    ///< [outputs, rank, experts], with the last two as one.

  static Shape down_shape(const Stack& stack, int rank);
  static Shape up_shape(const Stack& stack, int rank);
};

/// What the part does to the stack's layers. Each layer of an expert gets ranks of its own.
StackedLora stack_lora(const Stack& stack, const AdapterPart& part);

/// A low rank on each of the stack's layers. Layers that have ranks of their own keep only those,
/// so this undoes stack_lora.
AdapterPart unstack_lora(const Stack& stack, const StackedLora& lora);

}  // namespace floret
