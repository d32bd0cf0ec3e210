#include "runtime/cache/cache_ledger.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/base/error.hpp"

namespace floret {

void CacheLedger::fail_as_gone() {
  fail(Fault::gone,
       "the session's cache is gone: it gave way to another client's (see kv_cache_size), or the "
       "device restarted");
}

std::size_t CacheLedger::charge_of(CacheId id) const {
  const auto found = sessions_.find(id);
  return found == sessions_.end() ? 0 : found->second.charge;
}

bool CacheLedger::try_open(CacheId id, CacheClaim claim) {
  if (claim.pages() > free_pages() || sessions_.contains(id)) return false;
  sessions_[id] = {claim, claim.pages(), std::vector<Row>(claim.rows, Row(claim.blocks.size()))};
  charged_ += claim.pages();
  return true;
}

std::vector<PageId> CacheLedger::close(CacheId id) {
  std::vector<PageId> released;
  if (auto entry = sessions_.extract(id)) {
    for (Row& row : entry.mapped().rows) truncate(row, 0, released);
    charged_ -= entry.mapped().charge;
  }
  return released;
}

CacheLedger::Changes CacheLedger::prepare(CacheId id, std::span<const int> reorder,
                                          std::span<const StepRow> step) {
  Session& session = session_of(id);
  recharge(session, reorder, step);
  Changes changes;
  if (!reorder.empty()) reorder_rows(session, reorder, changes);
  // Every release comes before any copy, so no copy reads a released page.
  for (const StepRow& row : step) {
    truncate(session.rows.at(row.row), pages_for(row.position + row.count), changes.released);
  }
  for (const StepRow& row : step) {
    for (PageTable& table : session.rows[row.row]) make_writable(table, row, changes);
  }
  return changes;
}

CachedRow CacheLedger::view(CacheId id, StepRow row, BlockRange blocks) const {
  const Session& session = sessions_.at(id);
  const auto first = session.rows.at(row.row).begin() + (blocks.begin - session.claim.blocks.begin);
  return {row.position, row.count, {first, first + blocks.size()}};
}

std::vector<PageId> CacheLedger::share(CacheId id, int row, int index) {
  std::vector<PageId> pages;
  for (const PageTable& table : session_of(id).rows.at(row)) {
    ++holders_[pages.emplace_back(table.at(index))];
  }
  return pages;
}

std::vector<PageId> CacheLedger::unshare(std::span<const PageId> pages) {
  std::vector<PageId> released;
  for (const PageId page : pages) let_go(page, released);
  return released;
}

std::vector<PageId> CacheLedger::adopt(CacheId id, int row, int index,
                                       std::span<const PageId> pages) {
  Session& session = session_of(id);
  const StepRow filled{row, index * page_tokens, page_tokens};
  recharge(session, {}, {&filled, 1});
  std::vector<PageId> released;
  Row& tables = session.rows.at(row);
  truncate(tables, index, released);
  for (std::size_t block = 0; block < pages.size(); ++block) {
    ++holders_[tables.at(block).emplace_back(pages[block])];
  }
  return released;
}

CacheLedger::Session& CacheLedger::session_of(CacheId id) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) fail_as_gone();
  return found->second;
}

void CacheLedger::recharge(Session& session, std::span<const int> reorder,
                           std::span<const StepRow> step) {
  std::vector<std::size_t> spans(session.rows.size());
  for (std::size_t i = 0; i < spans.size(); ++i) {
    spans[i] = session.rows.at(reorder.empty() ? i : reorder[i]).front().size();
  }
  for (const StepRow& row : step) spans.at(row.row) = pages_for(row.position + row.count);
  const std::size_t charge = std::max(
      session.claim.pages(), std::reduce(spans.begin(), spans.end()) * session.claim.blocks.size());
  if (charge > session.charge + free_pages()) {
    fail(Fault::busy, "the KV cache is full, so the session cannot grow (see kv_cache_size)");
  }
  charged_ = charged_ - session.charge + charge;
  session.charge = charge;
}

void CacheLedger::reorder_rows(Session& session, std::span<const int> reorder, Changes& changes) {
  std::vector<Row> rows;
  for (const int source : reorder) {
    for (const PageTable& table : rows.emplace_back(session.rows.at(source))) {
      for (const PageId page : table) ++holders_[page];
    }
  }
  for (Row& old : session.rows) truncate(old, 0, changes.released);
  session.rows = std::move(rows);
}

void CacheLedger::make_writable(PageTable& table, StepRow row, Changes& changes) {
  for (std::size_t i = row.position / page_tokens; i < table.size(); ++i) {
    if (holders_[table[i]] == 1) continue;
    --holders_[table[i]];
    const PageId shared = std::exchange(table[i], take_page());
    changes.copies.emplace_back(shared, table[i]);
  }
  while (std::ssize(table) < pages_for(row.position + row.count)) table.push_back(take_page());
}

void CacheLedger::truncate(Row& row, std::size_t pages, std::vector<PageId>& released) {
  for (PageTable& table : row) {
    for (; table.size() > pages; table.pop_back()) let_go(table.back(), released);
  }
}

PageId CacheLedger::take_page() {
  if (unused_.empty()) {
    holders_.push_back(1);
    return static_cast<PageId>(holders_.size() - 1);
  }
  const PageId page = unused_.back();
  unused_.pop_back();
  holders_[page] = 1;
  return page;
}

void CacheLedger::let_go(PageId page, std::vector<PageId>& released) {
  if (--holders_[page] > 0) return;
  unused_.push_back(page);
  released.push_back(page);
}

}  // namespace floret
