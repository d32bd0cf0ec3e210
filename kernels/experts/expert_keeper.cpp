#include "kernels/experts/expert_keeper.hpp"

#include "runtime/base/error.hpp"

namespace floret {

ExpertKeeper::ExpertKeeper(const ExpertConfig& config, int threads)
    : factory_(config.options, threads) {
  if (config.checkpoint_dir) store_.emplace(*config.checkpoint_dir);
}

std::set<ExpertUid> ExpertKeeper::saved() const {
  return store_ ? store_->uids() : std::set<ExpertUid>();
}

std::shared_ptr<Expert> ExpertKeeper::load(const ExpertUid& uid) {
  if (const auto kept = experts_.find(uid); kept != experts_.end()) return kept->second.expert;
  Kept kept{factory_.make(uid)};
  if (const auto state = store_ ? store_->load(uid) : std::nullopt) {
    try {
      kept.expert->restore(*state);
    } catch (const Error& error) {
      fail(error.fault(), "cannot restore {} from checkpoint_dir: {}", to_string(uid),
           error.what());
    }
    kept.saved_updates = state->updates;
  }
  experts_[uid] = kept;
  save(uid);
  return kept.expert;
}

void ExpertKeeper::save(const ExpertUid& uid) {
  Kept& kept = experts_.at(uid);
  if (!store_ || kept.saved_updates == kept.expert->updates()) return;
  const ExpertState state = kept.expert->state();
  store_->save(uid, state);
  kept.saved_updates = state.updates;
}

void ExpertKeeper::save_all() {
  int failures = 0;
  std::string cause;
  for (const auto& [uid, kept] : experts_) {
    try {
      save(uid);
    } catch (const std::exception& error) {
      ++failures;
      cause = error.what();
    }
  }
  if (failures > 0) {
    fail(Fault::internal, "{} of the experts keep only their earlier checkpoints: {}", failures,
         cause);
  }
}

}  // namespace floret
