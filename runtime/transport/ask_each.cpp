#include "runtime/transport/ask_each.hpp"

#include "runtime/transport/stoppable.hpp"

namespace floret {

std::vector<Message> ask_each(Rpc& rpc, std::span<const NodeRecord> nodes, const Body& question,
                              Duration timeout, const std::stop_token& stop) {
  std::vector<std::future<Message>> awaited;
  for (const NodeRecord& node : nodes) {
    awaited.push_back(rpc.call(node.endpoint, {0, question}, timeout));
  }
  std::vector<Message> replies;
  replies.reserve(awaited.size());
  // A node that dies stops its transport, and after that not even a timeout arrives.
  const Message stopped{0, Failure{Fault::gone, "the node is stopping"}};
  for (auto& reply : awaited) {
    replies.push_back(arrives_before_stop(reply, stop) ? reply.get() : stopped);
  }
  return replies;
}

}  // namespace floret
