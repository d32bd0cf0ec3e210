#include "runtime/transport/ask_each.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

// A node that dies stops its transport, and after that not even a timeout arrives.
Message await(std::future<Message> reply, const std::stop_token& stop) {
  while (reply.wait_for(100ms) != std::future_status::ready) {
    if (stop.stop_requested()) return {0, Failure{Fault::gone, "the node is stopping"}};
  }
  return reply.get();
}

}  // namespace

std::vector<Message> ask_each(Rpc& rpc, std::span<const NodeRecord> nodes, const Body& question,
                              Duration timeout, const std::stop_token& stop) {
  std::vector<std::future<Message>> awaited;
  for (const NodeRecord& node : nodes) {
    awaited.push_back(rpc.call(node.endpoint, {0, question}, timeout));
  }
  std::vector<Message> replies;
  replies.reserve(awaited.size());
  for (auto& future : awaited) replies.push_back(await(std::move(future), stop));
  return replies;
}

}  // namespace floret
