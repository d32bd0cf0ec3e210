#pragma once

#include <functional>
#include <list>
#include <map>

#include "runtime/scheduling/task.hpp"

namespace floret {

/// Keeps the pages that sessions have filled, with the outputs of their tokens, for later prompts
/// that begin alike. A page's key is a hash chain over its session's root and every input up to
/// its end. What is kept uses only room that no session is using, and gives way to any that grows.
class PrefixCache {
public:
  /// Frees the memory of pages that nobody holds any more.
  using Release = std::function<void(std::span<const PageId>)>;

  /// The outputs of pages that are not yet full take up to `most_unfinished_bytes` beside the
  /// budget.
  PrefixCache(CacheLedger& ledger, std::size_t page_bytes, Release release,
              std::size_t most_unfinished_bytes = 64U << 20U)
      : ledger_(ledger),
        page_bytes_(page_bytes),
        release_(std::move(release)),
        most_unfinished_bytes_(most_unfinished_bytes) {}

  /// How many of a prompt's first tokens, up to `most`, come before any that are kept.
  int tokens_to_compute(const Task& prompt, int most) const;
  /// Where that is none: gives the session the pages that are kept, and returns their outputs.
  Tensor reuse(const Task& prompt);

  /// Before the ledger prepares a step: makes room for it, and follows its reorder.
  void prepare(const Task& step);
  /// After that step: keeps the pages that it has filled.
  void record(const Task& step, const Tensor& output);
  void close(CacheId id) { sessions_.erase(id); }

  /// Of the pages that are held by anyone, and of the outputs that are kept.
  std::size_t bytes_in_use() const { return ledger_.pages_in_use() * page_bytes_ + output_bytes_; }

private:
  /// One page's tokens.
  struct Entry {
    Key key;
    std::vector<PageId> pages;  // One for each block.
    std::vector<float> outputs;
  };

  /// What one of a session's rows holds.
  struct History {
    std::vector<Key> keys;       // For each token.
    std::vector<float> outputs;  // Of the tokens in its unfinished page,
    bool has_outputs = true;     // unless some were lost.
  };

  const Entry* find(const Key& key) const;
  Key key_before(const Task& task, StepRow row) const;
  History& rewound(const Task& task, StepRow row);
  void keep(Entry entry);
  void mark_used(const History& history);
  void make_room(std::size_t pages);
  void limit_unfinished(CacheId grown);

  CacheLedger& ledger_;
  std::size_t page_bytes_;
  Release release_;
  std::size_t most_unfinished_bytes_;
  std::map<CacheId, std::vector<History>> sessions_;
  std::list<Entry> entries_;  // The most recently used first.
  std::map<Key, std::list<Entry>::iterator> index_;
  std::size_t output_bytes_ = 0;
};

}  // namespace floret
