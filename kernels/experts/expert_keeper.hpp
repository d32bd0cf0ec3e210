#pragma once

#include "kernels/experts/expert.hpp"
#include "runtime/experts/expert_config.hpp"

namespace floret {

/// A node's experts and their checkpoints. It outlives the actors, so one that crashes loses
/// nothing. One thread at a time may use it.
class ExpertKeeper {
public:
  ExpertKeeper(const ExpertConfig& config, int threads);

  const ExpertFactory& factory() const { return factory_; }
  std::set<ExpertUid> saved() const;

  /// Restores it, or else makes it and saves it, so that its uid is the node's from now on.
  std::shared_ptr<Expert> load(const ExpertUid& uid);
  /// If it has learnt since it was last saved.
  void save(const ExpertUid& uid);
  /// Tries every one, and then throws if any failed.
  void save_all();

private:
  struct Kept {
    std::shared_ptr<Expert> expert;
    std::optional<std::uint64_t> saved_updates;
  };

  ExpertFactory factory_;
  std::optional<ExpertStore> store_;
  std::map<ExpertUid, Kept> experts_;
};

}  // namespace floret
