#include "runtime/experts/expert_config.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

UidPattern numbered(std::int64_t count) {
  return UidPattern::parse(
      fmt::format("expert.[0:{}]", std::min<std::int64_t>(count, ExpertUid::max_coordinate)));
}

}  // namespace

std::int64_t ExpertConfig::size() const {
  if (count) return *count;
  return pattern ? pattern->size() : std::ssize(uids);
}

void ExpertConfig::check() const {
  if (!uids.empty() && (pattern || size() != std::ssize(uids))) {
    refuse("give either expert_uids, or num_experts and expert_pattern");
  }
  if (size() > max_experts_on_a_node) {
    refuse("a node hosts up to {} experts; give a num_experts within that", max_experts_on_a_node);
  }
  if (pattern && size() > pattern->size()) {
    refuse("num_experts is {}, but expert_pattern has only {} uids", size(), pattern->size());
  }
  if (size() == 0 && (checkpoint_dir || options != ExpertOptions{})) {
    refuse(
        "there are settings for experts, but none of num_experts, expert_pattern and expert_uids");
  }
  if (options.custom_module_path && options.type != ExpertOptions{}.type) {
    refuse("give either expert_type or custom_module_path, not both");
  }
  if (options.num_total_steps && *options.num_total_steps <= options.num_warmup_steps) {
    refuse("num_total_steps ({}) must exceed num_warmup_steps ({})", *options.num_total_steps,
           options.num_warmup_steps);
  }
}

std::set<ExpertUid> ExpertConfig::settled(const std::set<ExpertUid>& saved) const {
  if (!uids.empty()) return uids;
  const UidPattern wanted = pattern.value_or(numbered(ExpertUid::max_coordinate));
  std::set<ExpertUid> fitting = saved;
  std::erase_if(fitting, [&](const ExpertUid& uid) { return !wanted.contains(uid); });
  if (std::ssize(fitting) > size()) {
    refuse(
        "checkpoint_dir holds {} such experts, but num_experts is {}; raise it, or name those to "
        "host in expert_uids",
        fitting.size(), size());
  }
  return fitting;
}

void ExpertConfig::fill(std::set<ExpertUid>& chosen, std::set<ExpertUid> taken,
                        std::mt19937_64& random) const {
  const auto rivals = std::ranges::count(taken, "expert", &ExpertUid::name);
  const UidPattern wanted = pattern.value_or(numbered(size() + rivals));
  taken.insert(chosen.begin(), chosen.end());
  chosen.merge(wanted.draw(static_cast<int>(size() - std::ssize(chosen)), taken, random));
}

}  // namespace floret
