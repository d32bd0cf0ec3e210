#pragma once

#include <span>
#include <stop_token>

#include "runtime/transport/rpc.hpp"

namespace floret {

/// Asks all the nodes at once, and gives their replies in the same order. After a stop request, the
/// ones that are still awaited are Failures.
std::vector<Message> ask_each(Rpc& rpc, std::span<const NodeRecord> nodes, const Body& question,
                              Duration timeout, const std::stop_token& stop = {});

}  // namespace floret
