#include "runtime/remote/remote_adapter.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "runtime/adapter/adapter_key.hpp"
#include "runtime/base/contains.hpp"
#include "runtime/base/guarded.hpp"
#include "runtime/remote/recovery.hpp"
#include "runtime/transport/stoppable.hpp"

namespace floret {
namespace {

// Far below what a connection may have queued.
constexpr std::size_t most_unconfirmed_bytes = 32U << 20U;

void await_receipts(const Leg& leg, std::vector<std::future<Message>> receipts,
                    const std::stop_token& stop) try {
  for (auto& receipt : receipts) check_outputs(leg, await_reply(std::move(receipt), stop), {});
} catch (NodeError& error) {
  error.is_own_limit = error.fault() == Fault::mistake;
  throw;
}

}  // namespace

struct RemoteAdapter::OwnParts {
  std::vector<AdapterPart> parts;
  std::vector<Key> keys;
  std::uint64_t lineage = 0;
  // Of the calls that reach one node together, only the first finds anything to send.
  Guarded<std::map<PeerId, std::timed_mutex>> turns;
};

RemoteAdapter::RemoteAdapter(std::vector<AdapterPart> blocks, std::uint64_t lineage) {
  if (std::ranges::all_of(blocks, &AdapterPart::empty)) return;
  own_ = std::make_shared<OwnParts>(std::move(blocks));
  own_->lineage = lineage;
  for (int block = 0; const AdapterPart& part : own_->parts)
    own_->keys.push_back(key_of(block++, part));
}

std::int64_t RemoteAdapter::size(int block) const {
  return own_ ? own_->parts.at(block).values().size(0) : 0;
}

AdapterChoice RemoteAdapter::choice(BlockRange blocks) const {
  if (!own_) return {preloaded_ ? preloaded_->digest : ""};
  if (blocks.end > std::ssize(own_->keys)) {
    refuse("the adapter has parts for {} blocks, not for {}", own_->keys.size(), to_string(blocks));
  }
  return {.keys = {own_->keys.begin() + blocks.begin, own_->keys.begin() + blocks.end}};
}

void RemoteAdapter::deliver(Swarm& swarm, const ModelCard& model, const Leg& leg,
                            const std::stop_token& stop) const {
  if (!own_) return;
  const Endpoint& node = leg.node.record.endpoint;
  const auto call = [&](Message request) {
    return swarm.rpc().call(node, std::move(request), swarm.options().request_timeout);
  };
  std::unique_lock turn((*own_->turns.lock())[node.id], std::defer_lock);
  while (!turn.try_lock_for(stop_check_period)) check_not_stopped(stop);
  const Message reply = await_reply(call({0, FindAdapter{leg.blocks, choice(leg.blocks)}}), stop);
  check_outputs(leg, reply, {});
  const auto* gaps = reply.as<AdapterGaps>();
  if (!gaps) throw NodeError(leg, {Fault::internal, "it did not say what it lacks of the adapter"});

  std::vector<std::future<Message>> receipts;
  std::size_t unconfirmed = 0;
  for (int block = leg.blocks.begin; block < leg.blocks.end; ++block) {
    if (!contains(gaps->blocks, block)) continue;
    const AdapterPart& part = own_->parts[block];
    receipts.push_back(
        call({0, PutAdapter{model.digest, block, part.layout(), own_->lineage}, {part.values()}}));
    unconfirmed += part.values().bytes().size();
    if (unconfirmed < most_unconfirmed_bytes) continue;
    await_receipts(leg, std::exchange(receipts, {}), stop);
    unconfirmed = 0;
  }
  await_receipts(leg, std::move(receipts), stop);
}

NamedAdapter find_preloaded(Swarm& swarm, const ModelCard& model, std::string_view name) {
  const auto offered_by = [&](std::span<const Peer> peers) {
    std::vector<NamedAdapter> offered;
    for (const Peer& peer : peers) {
      if (!peer.info.record.holds(model.digest)) continue;
      for (const NamedAdapter& adapter : peer.info.adapters) {
        if (!contains(offered, adapter)) offered.push_back(adapter);
      }
    }
    return offered;
  };
  const auto has_it = [&](std::span<const Peer> peers) {
    return std::ranges::count(offered_by(peers), name, &NamedAdapter::name) > 0;
  };
  std::vector<NamedAdapter> found;
  std::string others;
  for (const NamedAdapter& adapter : offered_by(swarm.survey(has_it))) {
    if (adapter.name == name) found.push_back(adapter);
    others += (others.empty() ? "; they have " : ", ") + adapter.name;
  }
  if (found.empty()) {
    refuse("there is no folder '{}', and the nodes have preloaded no adapter of that name{}", name,
           others);
  }
  if (found.size() > 1)
    refuse("the nodes have preloaded {} different adapters as '{}'", found.size(), name);
  return found.front();
}

}  // namespace floret
