#include "runtime/serving/node_status.hpp"

#include <algorithm>

#include "runtime/base/text.hpp"
#include "runtime/discovery/expert_listings.hpp"

namespace floret {

NodeInfo NodeStatus::info(Time now) const {
  const std::lock_guard lock(mutex_);
  NodeInfo info = info_;
  info.record_lasts = std::max(record_expires_ - now, Duration::zero());
  info.sessions = static_cast<int>(in_use_.size());
  return info;
}

NodeRecord NodeStatus::record() const {
  const std::lock_guard lock(mutex_);
  return info_.record;
}

bool NodeStatus::is_leaving(BlockRange blocks) const {
  const std::lock_guard lock(mutex_);
  return info_.record.state != NodeState::online || !info_.record.blocks.contains(blocks);
}

std::set<ExpertUid> NodeStatus::experts() const {
  const std::lock_guard lock(mutex_);
  return experts_;
}

void NodeStatus::claim_experts(std::set<ExpertUid> uids) {
  const std::uint64_t edition = edition_of(uids);
  const std::lock_guard lock(mutex_);
  info_.record.experts = static_cast<int>(uids.size());
  info_.record.experts_edition = edition;
  experts_ = std::move(uids);
}

void NodeStatus::note_error(std::string_view message) {
  update([&](NodeInfo& info) { info.last_error = printable(message, NodeInfo::longest_error); });
}

void NodeStatus::expect_download(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  download_size_ = bytes;
  downloaded_ = 0;
}

void NodeStatus::note_download(std::uint64_t bytes) {
  constexpr double left_for_loading = 0.05;
  const std::lock_guard lock(mutex_);
  if (download_size_ == 0) return;
  downloaded_ = std::min(downloaded_ + bytes, download_size_);
  const double share = static_cast<double>(downloaded_) / static_cast<double>(download_size_);
  info_.progress = std::max(info_.progress, static_cast<float>(share * (1 - left_for_loading)));
}

void NodeStatus::note_loaded(int blocks, int of) {
  const std::lock_guard lock(mutex_);
  info_.progress = std::max(info_.progress, static_cast<float>(blocks) / static_cast<float>(of));
}

NodeRecord NodeStatus::next_announcement(Time expires) {
  const std::lock_guard lock(mutex_);
  record_expires_ = expires;
  ++info_.record.sequence;
  return info_.record;
}

Lease NodeStatus::use(BlockRange blocks) {
  const std::lock_guard lock(mutex_);
  return {this, [this, entry = in_use_.insert(in_use_.end(), blocks)](void*) {
            const std::lock_guard release_lock(mutex_);
            in_use_.erase(entry);
          }};
}

bool NodeStatus::is_used_beyond(BlockRange blocks) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(in_use_, [&](BlockRange used) {
    return blocks.empty() || (!used.empty() && !blocks.contains(used));
  });
}

}  // namespace floret
