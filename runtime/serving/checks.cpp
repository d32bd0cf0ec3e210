#include "runtime/serving/checks.hpp"

#include <algorithm>

#include "runtime/base/finite.hpp"

namespace floret {

void check_range(BlockRange blocks, const ModelCard& model) {
  if (blocks.empty() || blocks.begin < 0 || blocks.end > model.num_blocks) {
    refuse("blocks {} are not within {}, which has {} blocks", to_string(blocks), model.name,
           model.num_blocks);
  }
}

void check_online(const NodeInfo& node) {
  const NodeState state = node.record.state;
  if (state != NodeState::online) fail(Fault::gone, "this node is {}", name_of(state));
}

const ModelCard& check_hosted(const NodeInfo& node, std::string_view model, BlockRange blocks) {
  const NodeRecord& record = node.record;
  if (!record.model || record.model->digest != model) {
    fail(Fault::gone, "this node does not serve the model {}", model);
  }
  check_range(blocks, *record.model);
  check_online(node);
  if (!record.blocks.contains(blocks)) {
    fail(Fault::gone, "this node serves blocks {}, not {}", to_string(record.blocks),
         to_string(blocks));
  }
  return *record.model;
}

void check_hidden(const Tensor& tensor, std::int64_t tokens, const ModelCard& model) {
  const Shape expected{tokens, model.hidden_size};
  if (tensor.dtype() != DType::f32 || tensor.shape() != expected) {
    refuse("expected a tensor f32 {}, not {} {}", to_string(expected), name_of(tensor.dtype()),
           to_string(tensor.shape()));
  }
}

void check_batch_size(std::int64_t tokens, int max_batch_size) {
  if (tokens < 1) refuse("a request needs at least one token");
  if (tokens > max_batch_size) {
    refuse("a task of {} tokens exceeds the node's max_batch_size ({})", tokens, max_batch_size);
  }
}

void check_context(std::int64_t tokens, const ModelCard& model) {
  if (tokens < 0 || tokens > model.context_length) {
    refuse("{} tokens do not fit the model's context of {}", tokens, model.context_length);
  }
}

std::int64_t check_lengths(std::span<const int> lengths, const ModelCard& model) {
  std::int64_t tokens = 0;
  for (const int length : lengths) {
    if (length < 1) refuse("a row cannot have {} tokens", length);
    check_context(length, model);
    tokens += length;
  }
  return tokens;
}

void check_row_count(std::int64_t rows) {
  if (rows < 1 || rows > max_session_rows) {
    refuse("a session has from 1 to {} rows, not {}", max_session_rows, rows);
  }
}

void check_reorder(std::span<const int> reorder, std::size_t rows) {
  const auto is_row = [&](int row) { return row >= 0 && std::cmp_less(row, rows); };
  if (reorder.size() != rows || !std::ranges::all_of(reorder, is_row)) {
    refuse("a reorder must name one of the session's {} rows for each of them", rows);
  }
}

std::int64_t check_rows(std::span<const StepRow> step, std::span<const int> lengths,
                        const ModelCard& model) {
  std::vector<bool> named(lengths.size());
  std::int64_t tokens = 0;
  for (const auto& [row, position, count] : step) {
    if (row < 0 || row >= std::ssize(lengths) || named[row]) {
      refuse("row {} is named twice, or is not one of the session's {}", row, lengths.size());
    }
    named[row] = true;
    if (count < 1) refuse("row {} cannot take {} tokens", row, count);
    if (position < 0) refuse("row {} cannot go on at position {}", row, position);
    check_context(std::int64_t{position} + count, model);
    if (position > lengths[row]) {
      refuse("row {} holds {} tokens, so it cannot go on at position {}", row, lengths[row],
             position);
    }
    tokens += count;
  }
  return tokens;
}

bool is_finite(const Tensor& tensor) { return all_finite(tensor.floats()); }

}  // namespace floret
