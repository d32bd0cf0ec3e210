#pragma once

#include <caf/scoped_actor.hpp>

#include "actors/catalogue.hpp"
#include "actors/local_node.hpp"

namespace floret {

struct ActorSystem::Inside {
  caf::actor_system_config config;
  caf::actor_system system{use_work_sharing(config)};
};

struct LocalNode::Inside {
  caf::scoped_actor watcher;
  NodeActor node;
  bool has_stopped = false;
};

}  // namespace floret
