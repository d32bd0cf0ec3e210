#pragma once

#include <string>
#include <vector>

#include "client/language_model.hpp"

namespace floret {

/// What a probe through each of a node's blocks has shown.
struct NodeVerdict {
  NodeInfo node;
  std::vector<int> wrong_blocks;
  /// Why its remaining blocks could not be checked. Empty if all were.
  std::string failure;
  int checked_by_replica = 0;
  int checked_locally = 0;
};

enum class Reference {
  replicas_first,
  local,  ///< Replicas may all have come from one damaged copy.
};

/// For every node that serves the model. Blocks whose replicas are missing or disagree are
/// computed here, one at a time.
std::vector<NodeVerdict> verify_nodes(LanguageModel& model, Reference reference);

}  // namespace floret
