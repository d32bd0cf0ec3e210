#include "runtime/cache/prefix_cache.hpp"

#include <algorithm>

#include "runtime/cache/prefix_key.hpp"

namespace floret {
namespace {

std::span<const float> token_of(const Tensor& tensor, int token) {
  return tensor.floats().subspan(token * tensor.size(1), tensor.size(1));
}

Key with_token(const Key& key, const Tensor& input, int token) {
  return extend_key(key, std::as_bytes(token_of(input, token)));
}

/// The tokens from a position to the end of its page.
int rest_of_page(int position) { return page_tokens - position % page_tokens; }

}  // namespace

int PrefixCache::tokens_to_compute(const Task& prompt, int most) const {
  // Until the reorder is done, the rows are not yet the ones that the step continues.
  if (!prompt.reorder.empty()) return most;
  int row_start = 0;
  for (const StepRow& row : prompt.rows) {
    Key key = key_before(prompt, row);
    for (int done = 0; row_start + done < most;) {
      const int end = done + rest_of_page(row.position + done);
      if (end > row.count) break;
      for (int i = done; i < end; ++i) key = with_token(key, prompt.input, row_start + i);
      if (find(key) != nullptr) return row_start + done;
      done = end;
    }
    row_start += row.count;
  }
  return most;
}

Tensor PrefixCache::reuse(const Task& prompt) {
  const StepRow row = prompt.rows.front();
  const std::int64_t width = prompt.input.size(1);
  Key key = key_before(prompt, row);
  History& history = rewound(prompt, row);
  const Tensor output(DType::f32, {row.count, width});
  int done = 0;
  for (int end = rest_of_page(row.position); end <= row.count; end += page_tokens) {
    for (int i = done; i < end; ++i) {
      history.keys.push_back(key = with_token(key, prompt.input, i));
    }
    const Entry* entry = find(key);
    if (entry == nullptr) break;
    release_(
        ledger_.adopt(prompt.cache, row.row, (row.position + done) / page_tokens, entry->pages));
    std::ranges::copy(std::span(entry->outputs).last((end - done) * width),
                      output.slice(done, end).floats().begin());
    done = end;
  }
  history.keys.resize(row.position + done);
  history.outputs = std::vector<float>();
  mark_used(history);
  return output.slice(0, done);
}

void PrefixCache::prepare(const Task& step) {
  std::size_t pages = 0;
  for (const StepRow& row : step.rows) {
    pages += pages_for(row.position + row.count) - row.position / page_tokens;
  }
  make_room(pages * step.blocks.size());
  if (step.reorder.empty()) return;
  std::vector<History>& rows = sessions_[step.cache];
  rows.resize(step.reorder.size());
  std::vector<History> reordered;
  reordered.reserve(rows.size());
  for (const int source : step.reorder) reordered.push_back(rows.at(source));
  rows = std::move(reordered);
}

void PrefixCache::record(const Task& step, const Tensor& output) {
  int token = 0;
  for (const StepRow& row : step.rows) {
    Key key = key_before(step, row);
    History& history = rewound(step, row);
    for (int position = row.position; position < row.position + row.count; ++position, ++token) {
      history.keys.push_back(key = with_token(key, step.input, token));
      const auto values = token_of(output, token);
      history.outputs.insert(history.outputs.end(), values.begin(), values.end());
      if (rest_of_page(position) > 1) continue;
      std::vector<float> outputs = std::exchange(history.outputs, {});
      if (!std::exchange(history.has_outputs, true) || find(key) != nullptr) continue;
      keep({key, ledger_.share(step.cache, row.row, position / page_tokens), std::move(outputs)});
    }
    if (row.count >= rest_of_page(row.position)) mark_used(history);
  }
  make_room(0);
  limit_unfinished(step.cache);
}

const PrefixCache::Entry* PrefixCache::find(const Key& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &*found->second;
}

Key PrefixCache::key_before(const Task& task, StepRow row) const {
  if (row.position == 0) return task.prefix_root;
  const auto session = sessions_.find(task.cache);
  if (session == sessions_.end()) CacheLedger::fail_as_gone();
  return session->second.at(row.row).keys.at(row.position - 1);
}

PrefixCache::History& PrefixCache::rewound(const Task& task, StepRow row) {
  std::vector<History>& rows = sessions_[task.cache];
  if (std::ssize(rows) <= row.row) rows.resize(row.row + 1);
  History& history = rows[row.row];
  // The outputs of a page that was already full are with its entry, if that is still kept.
  if (const int page_end = row.position + rest_of_page(row.position);
      page_end <= std::ssize(history.keys)) {
    const Entry* entry = find(history.keys[page_end - 1]);
    history.outputs = entry != nullptr ? entry->outputs : std::vector<float>();
    history.has_outputs = entry != nullptr;
  }
  history.keys.resize(row.position);
  history.outputs.resize(row.position % page_tokens * task.input.size(1));
  history.has_outputs |= history.outputs.empty();
  return history;
}

void PrefixCache::keep(Entry entry) {
  entry.outputs.shrink_to_fit();
  output_bytes_ += std::span(entry.outputs).size_bytes();
  entries_.push_front(std::move(entry));
  index_.emplace(entries_.front().key, entries_.begin());
}

// Its first page last, so that a prefix loses its end before the beginning that more prompts share.
void PrefixCache::mark_used(const History& history) {
  for (auto page = std::ssize(history.keys) / page_tokens; page > 0; --page) {
    const auto found = index_.find(history.keys[page * page_tokens - 1]);
    if (found != index_.end()) entries_.splice(entries_.begin(), entries_, found->second);
  }
}

// With nothing kept, the ledger's own promise holds.
void PrefixCache::make_room(std::size_t pages) {
  const std::size_t budget = ledger_.capacity() * page_bytes_;
  for (; !entries_.empty() && bytes_in_use() + pages * page_bytes_ > budget; entries_.pop_back()) {
    const Entry& oldest = entries_.back();
    release_(ledger_.unshare(oldest.pages));
    output_bytes_ -= std::span(oldest.outputs).size_bytes();
    index_.erase(oldest.key);
  }
}

// Many short rows could hold several times their pages in outputs. Theirs then go unkept.
void PrefixCache::limit_unfinished(CacheId grown) {
  std::size_t floats = 0;
  for (const auto& [id, rows] : sessions_) {
    for (const History& history : rows) floats += history.outputs.capacity();
  }
  if (floats * sizeof(float) <= most_unfinished_bytes_) return;
  for (History& history : sessions_[grown]) {
    history.outputs = std::vector<float>();
    history.has_outputs = false;
  }
}

}  // namespace floret
