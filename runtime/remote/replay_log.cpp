#include "runtime/remote/replay_log.hpp"

#include <algorithm>

namespace floret {

void ReplayLog::Row::truncate(std::int64_t to) {
  while (length > to) {
    Tensor& last = pieces.back();
    const std::int64_t dropped = std::min(last.size(0), length - to);
    last = last.slice(0, last.size(0) - dropped);
    if (last.size(0) == 0) pieces.pop_back();
    length -= dropped;
  }
}

void ReplayLog::record(const RaggedInput& input) {
  std::int64_t offset = 0;
  for (const auto& [index, position, count] : input.rows) {
    Row& row = rows_.at(index);
    row.truncate(position);
    row.pieces.push_back(input.hidden.slice(offset, offset + count));
    row.length += count;
    offset += count;
  }
}

void ReplayLog::reorder(std::span<const int> sources) {
  std::vector<Row> rows;
  for (const int source : sources) rows.push_back(rows_.at(source));
  rows_ = std::move(rows);
}

RaggedInput ReplayLog::history() const {
  RaggedInput all;
  std::vector<Tensor> pieces;
  for (int index = 0; index < std::ssize(rows_); ++index) {
    const Row& row = rows_[index];
    if (row.length > 0) all.rows.push_back({index, 0, static_cast<int>(row.length)});
    pieces.insert(pieces.end(), row.pieces.begin(), row.pieces.end());
  }
  all.hidden = Tensor::concatenate(pieces);
  return all;
}

}  // namespace floret
