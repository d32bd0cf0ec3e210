#pragma once

#include <list>
#include <mutex>

#include "runtime/serving/host.hpp"

namespace floret {

/// What a node currently says about itself. Any thread may read it without asking an actor, so a
/// busy device delays no answer.
class NodeStatus {
public:
  explicit NodeStatus(NodeInfo info) : info_(std::move(info)) {}

  NodeInfo info(Time now) const;
  NodeRecord record() const;
  bool is_leaving(BlockRange blocks) const;

  std::set<ExpertUid> experts() const;
  void claim_experts(std::set<ExpertUid> uids);

  template <class Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    change(info_);
  }
  /// A failure of the node's own, which replaces the last one.
  void note_error(std::string_view message);
  /// Progress is the share of the blocks that is loaded, or of the download if that is further.
  void expect_download(std::uint64_t bytes);
  void note_download(std::uint64_t bytes);
  void note_loaded(int blocks, int of);
  /// The record to publish now, under a new sequence number.
  NodeRecord next_announcement(Time expires);

  /// The lease must not outlive this.
  Lease use(BlockRange blocks);
  /// Whether a session or request still uses blocks outside these. With none, also an expert.
  bool is_used_beyond(BlockRange blocks) const;

private:
  mutable std::mutex mutex_;
  NodeInfo info_;
  std::set<ExpertUid> experts_;
  Time record_expires_;
  std::uint64_t download_size_ = 0;
  std::uint64_t downloaded_ = 0;
  std::list<BlockRange> in_use_;
};

}  // namespace floret
