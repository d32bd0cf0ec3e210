#include "actors/local_node_inside.hpp"
#include "actors/node.hpp"

namespace floret {

ActorSystem::ActorSystem() : inside_(std::make_unique<Inside>()) {}

ActorSystem::~ActorSystem() = default;

LocalNode::LocalNode(ActorSystem& system, const std::string& config)
    : inside_(new Inside{{system.inside().system}, spawn_node(system.inside().system, config)}) {
  inside_->watcher->monitor(inside_->node);
  tell(inside_->node, msg::watch_v, caf::actor_cast<caf::actor>(inside_->watcher));
}

LocalNode::~LocalNode() {
  stop();
  stop();
  inside_->watcher->wait_for(inside_->node);
}

std::optional<LocalNode::Ready> LocalNode::next_ready() {
  if (inside_->has_stopped) return std::nullopt;
  std::optional<Ready> ready;
  caf::error cause;
  inside_->watcher->receive([&](msg::ready, const std::string& address, int begin,
                                int end) { ready = {Address::parse(address), {begin, end}}; },
                            [&](const caf::down_msg& down) { cause = down.reason; });
  inside_->has_stopped = !ready;
  if (const auto error = from_caf(cause)) throw Error(*error);
  if (cause) fail(Fault::internal, "the node died: {}", inside_->watcher->system().render(cause));
  return ready;
}

void LocalNode::stop() const { tell_urgently_if(true, inside_->node, msg::stop_v); }

}  // namespace floret
