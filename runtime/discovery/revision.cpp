#include "runtime/discovery/revision.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include "runtime/hub/settings.hpp"

namespace floret {

bool lacks_revision(const std::string& model) {
  std::error_code counts_as_absent;
  return HubId::parse(model) && model.find('@') == std::string::npos &&
         !std::filesystem::exists(model, counts_as_absent);
}

std::string adopt_revision(const std::string& model, std::span<const NodeRecord> swarm) {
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
