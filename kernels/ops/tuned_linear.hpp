#pragma once

#include "kernels/simd/instruction_set.hpp"
#include "kernels/threads/thread_pool.hpp"

namespace floret {

/// What becomes of the values that the output had.
enum class Before { replaced, added_to };

/// Shares a layer's panels out among threads. `input` is as the multiplier takes it.
void multiply_by_layer(const Linear& linear, Rows input, int tokens, Rows output,
                       const Multiplier& multiplier, ThreadPool& pool,
                       Before before = Before::replaced);

}  // namespace floret
