#pragma once

#include "runtime/experts/expert_schema.hpp"

namespace floret {

/// Of a batch's inputs and outputs together. Computing one takes many times as much.
constexpr std::size_t max_expert_batch_bytes = 64U << 20U;

/// Of inputs and outputs together. Refuses a row that is larger than a batch may be.
std::size_t row_bytes(const ExpertSchema& schema);
/// The rows that a request or a batch may have on a node with this max_batch_size.
int most_rows(const ExpertSchema& schema, int max_batch_size);

}  // namespace floret
