#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "runtime/cache/pages.hpp"
#include "runtime/model/block_range.hpp"

namespace floret {

using CacheId = std::uint64_t;

/// The room that a session asks to be promised.
struct CacheClaim {
  BlockRange blocks;
  int rows = 0;
  int tokens_per_row = 0;

  std::size_t pages() const {
    return static_cast<std::size_t>(blocks.size()) * rows * pages_for(tokens_per_row);
  }
};

using CacheClaims = std::map<CacheId, CacheClaim>;

/// Who holds which KV page. It deals in numbers only; the pages themselves are the engine's.
/// A session is charged for what it was promised or for what its rows span, whichever is more,
/// so a promised page is always there, even once shared pages have had to be copied.
class CacheLedger {
public:
  /// What the storage must do before a step: first the releases, then the copies.
  struct Changes {
    std::vector<PageId> released;
    std::vector<std::pair<PageId, PageId>> copies;  ///< From, to.
  };

  explicit CacheLedger(std::size_t pages) : capacity_(pages) {}

  [[noreturn]] static void fail_as_gone();

  std::size_t capacity() const { return capacity_; }
  /// Neither promised nor held.
  std::size_t free_pages() const { return capacity_ - charged_; }
  std::size_t pages_in_use() const { return holders_.size() - unused_.size(); }

  /// 0 for one that is not open.
  std::size_t charge_of(CacheId id) const;

  bool try_open(CacheId id, CacheClaim claim);
  /// Returns the pages that nobody holds any more.
  std::vector<PageId> close(CacheId id);

  /// Reorders the rows, if `reorder` is not empty, and gives each row of the step pages of its own
  /// to write to. Fault::busy, and nothing has changed, if the session cannot grow that far.
  /// Without a reorder, doing it again changes nothing.
  Changes prepare(CacheId id, std::span<const int> reorder, std::span<const StepRow> step);
  CachedRow view(CacheId id, StepRow row, BlockRange blocks) const;

  /// A row's `index`th page in each block, held for the caller too, so nobody writes to it again.
  std::vector<PageId> share(CacheId id, int row, int index);
  /// Ends that hold. Returns the pages that nobody holds any more, as does adopt().
  std::vector<PageId> unshare(std::span<const PageId> pages);
  /// Makes shared pages a row's `index`th and last. Fault::busy if it cannot grow that far.
  std::vector<PageId> adopt(CacheId id, int row, int index, std::span<const PageId> pages);

private:
  using Row = std::vector<PageTable>;  // One for each block.

  struct Session {
    CacheClaim claim;
    std::size_t charge = 0;
    std::vector<Row> rows;
  };

  Session& session_of(CacheId id);
  void recharge(Session& session, std::span<const int> reorder, std::span<const StepRow> step);
  void reorder_rows(Session& session, std::span<const int> reorder, Changes& changes);
  void make_writable(PageTable& table, StepRow row, Changes& changes);
  void truncate(Row& row, std::size_t pages, std::vector<PageId>& released);
  PageId take_page();
  void let_go(PageId page, std::vector<PageId>& released);

  std::size_t capacity_;
  std::size_t charged_ = 0;
  std::map<CacheId, Session> sessions_;
  std::vector<int> holders_;  // By page, up to the highest that was ever taken.
  std::vector<PageId> unused_;
};

}  // namespace floret
