#pragma once

#include "actors/catalogue.hpp"
#include "runtime/cluster/node_book.hpp"

namespace floret {

/// Starts the book's nodes, and restarts each that fails. The book is the actor's from now on.
AgentActor spawn_agent(caf::actor_system& system, const Box<NodeBook>& book);

}  // namespace floret
