#pragma once

#include "kernels/simd/instruction_set.hpp"
#include "kernels/threads/thread_pool.hpp"

namespace floret {

/// Shares a layer's panels out among threads. `input` is as the multiplier takes it.
void multiply_by_layer(const Linear& linear, Rows input, int tokens, Rows output,
                       const Multiplier& multiplier, ThreadPool& pool);

}  // namespace floret
