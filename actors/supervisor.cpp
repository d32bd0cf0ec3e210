#include "actors/supervisor.hpp"

namespace floret {

void Supervisor::launch(Child& child) {
  child.actor = child.spawn();
  parent_->monitor(child.actor);
}

void Supervisor::stop(const std::string& name) {
  for (Child& child : children_) {
    if (child.name == name && !std::exchange(child.stopping, true)) shut_down(child.actor);
  }
}

void Supervisor::stop_all() {
  for (Child& child : children_) {
    if (!std::exchange(child.stopping, true)) shut_down(child.actor);
  }
}

void Supervisor::handle(const caf::down_msg& down) {
  const auto child = std::ranges::find_if(
      children_, [&](const Child& each) { return each.actor.address() == down.source; });
  if (child == children_.end()) return;
  if (child->stopping || !down.reason) {
    children_.erase(child);
    return;
  }
  const std::string crash =
      fmt::format("the {} actor crashed: {}", child->name, explain(parent_->system(), down.reason));
  log::warn("{}", crash);
  if (report_) report_(crash);
  const bool wanted = child->on_crash == OnCrash::restart;
  if (wanted && child->budget.spend(Clock::now())) {
    launch(*child);
    return;
  }
  children_.erase(child);
  if (wanted) fail(Fault::internal, "too many restarts; {}", crash);
}

Children Supervisor::children() const {
  Children all;
  for (const Child& child : children_) all.emplace(child.name, child.actor);
  return all;
}

}  // namespace floret
