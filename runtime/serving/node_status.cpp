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
