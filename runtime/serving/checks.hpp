#pragma once

#include <span>

#include "runtime/wire/message.hpp"

// What a request must satisfy. A client checks the same before it sends, to fail sooner.
namespace floret {

constexpr int max_session_rows = 256;

void check_range(BlockRange blocks, const ModelCard& model);
void check_online(const NodeInfo& node);
/// Fault::gone unless the node serves these blocks of this model now.
const ModelCard& check_hosted(const NodeInfo& node, std::string_view model, BlockRange blocks);
/// Float32, [tokens, hidden].
void check_hidden(const Tensor& tensor, std::int64_t tokens, const ModelCard& model);
void check_batch_size(std::int64_t tokens, int max_batch_size);
void check_context(std::int64_t tokens, const ModelCard& model);
/// Of whole rows. Returns their tokens.
std::int64_t check_lengths(std::span<const int> lengths, const ModelCard& model);
void check_row_count(std::int64_t rows);
void check_reorder(std::span<const int> reorder, std::size_t rows);
/// Each row is named once, and continues or rewinds what it holds. Returns the step's tokens.
std::int64_t check_rows(std::span<const StepRow> step, std::span<const int> lengths,
                        const ModelCard& model);

bool is_finite(const Tensor& tensor);

}  // namespace floret
