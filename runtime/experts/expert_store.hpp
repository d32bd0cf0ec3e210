#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "runtime/base/tensor.hpp"
#include "runtime/experts/expert_uid.hpp"

namespace floret {

/// All that an expert has learnt: its weights, its optimizer's moments, and its place in the
/// schedule.
struct ExpertState {
  std::uint64_t updates = 0;
  std::map<std::string, Tensor> tensors;
};

/// Those that have checkpoints in a checkpoint_dir, which may be absent or in use.
std::set<ExpertUid> saved_uids(const std::filesystem::path& folder);

/// A node's checkpoint_dir. One thread at a time may use it.
class ExpertStore {
public:
  /// Refuses a folder that cannot be written, or that another node is using.
  explicit ExpertStore(std::filesystem::path folder);
  ~ExpertStore();

  std::set<ExpertUid> uids() const;
  /// Atomic. If it throws, what was saved before is untouched.
  void save(const ExpertUid& uid, const ExpertState& state);
  /// The newest that is whole, or nothing for a new uid. Damaged files are named in the log, and
  /// an expert that has only those is refused.
  std::optional<ExpertState> load(const ExpertUid& uid);

private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace floret
