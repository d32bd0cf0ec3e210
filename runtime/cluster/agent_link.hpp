#pragma once

#include <functional>
#include <memory>

#include "runtime/cluster/messages.hpp"
#include "runtime/net/address.hpp"

namespace floret {

/// An operator's connection to one agent, for one thread at a time. Each call waits for its answer.
/// It throws Fault::gone once the connection is of no more use, and another if the agent refuses.
class AgentLink {
public:
  virtual ~AgentLink() = default;

  virtual AgentReport report() = 0;
  /// May download and run a few blocks.
  virtual Survey survey(const std::string& config) = 0;
  virtual void spawn(const NodeOrder& order) = 0;
  /// Has it drained and forgotten; the agent reports it until then.
  virtual void stop(const std::string& node) = 0;
  /// Cuts a failed node's back-off short.
  virtual void retry(const std::string& node) = 0;
};

/// Any thread may call it.
using Dial = std::function<std::unique_ptr<AgentLink>(const Address&)>;

}  // namespace floret
