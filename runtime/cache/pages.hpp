#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace floret {

/// A page holds one block's keys and values for this many consecutive positions of one sequence.
constexpr int page_tokens = 32;

using PageId = std::uint32_t;

/// One sequence's pages in one block: position p lies in page p / page_tokens.
using PageTable = std::vector<PageId>;

constexpr int pages_for(int tokens) { return (tokens + page_tokens - 1) / page_tokens; }

/// What a step adds to one of a session's rows. A position below the row's length rewinds it.
struct StepRow {
  int row = 0;
  int position = 0;
  int count = 0;
};

class PackedAdapter;

/// What adapts each block of a pass, or null. Empty if nothing adapts any.
using BlockAdapters = std::vector<std::shared_ptr<const PackedAdapter>>;

/// One sequence's share of a ragged batch: `count` new tokens, the first of them at `position`.
struct CachedRow {
  int position = 0;
  int count = 0;
  /// One for each block of the pass, each covering position + count.
  std::vector<PageTable> tables;
  std::span<const BlockAdapters::value_type> adapters;
};

}  // namespace floret
