#pragma once

#include "kernels/ops/form.hpp"
#include "kernels/simd/instruction_set.hpp"
#include "kernels/storage/scratch.hpp"
#include "kernels/threads/thread_pool.hpp"

namespace floret {

/// Attention for a batch whose own keys and values are already in its pages.
void attend_to_pages(const Attention& attention, std::span<const Segment> segments,
                     const KvStore& cache, Rows queries, Rows output, const InstructionSet& simd,
                     ThreadPool& pool, Scratch& scratch);

}  // namespace floret
