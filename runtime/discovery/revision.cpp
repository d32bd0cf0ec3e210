#include "runtime/discovery/revision.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

namespace floret {

bool lacks_revision(const std::string& model) {
  std::error_code counts_as_absent;
  return !model.starts_with('/') && !model.starts_with('.') &&
         model.find('@') == std::string::npos && !std::filesystem::exists(model, counts_as_absent);
}

std::string adopt_revision(const std::string& model, std::span<const NodeRecord> swarm) {
  const auto is_commit = [](const std::string& revision) {
    return revision.size() == 40 &&
           revision.find_first_not_of("0123456789abcdef") == std::string::npos;
  };
  std::map<std::string, int> votes;
  for (const NodeRecord& node : swarm) {
    if (node.state != NodeState::leaving && node.model && node.model->name == model &&
        is_commit(node.model->revision)) {
      ++votes[node.model->revision];
    }
  }
  if (votes.empty() || !lacks_revision(model)) return model;
  return model + "@" +
         std::ranges::max_element(votes, {}, &decltype(votes)::value_type::second)->first;
}

}  // namespace floret
