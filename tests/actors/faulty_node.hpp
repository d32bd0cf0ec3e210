#pragma once

#include <algorithm>
#include <atomic>

#include "runtime/discovery/directory.hpp"
#include "tests/actors/test_swarm.hpp"

namespace floret::test {

/// Claims to be the fastest holder of some blocks, and answers with whatever `spoil` makes
/// or throws.
class FaultyNode {
public:
  using Spoil = std::function<std::optional<Tensor>(const Tensor&)>;

  FaultyNode(TestSwarm& swarm, const TestNode& like, Spoil spoil)
      : spoil_(std::move(spoil)),
        info_(swarm.info(like)),
        dht_(swarm.membership().key, identity_.id(), Address::loopback(0)),
        transport_(swarm.membership().key, identity_) {
    info_.record.endpoint = {Address::loopback(transport_.listen(Address::loopback(0), 8)),
                             identity_.id()};
    info_.record.blocks_per_second = 1e12F;
    transport_.start({.on_request = [this](const Caller& from, const Message& request,
                                           const Permit&) { answer(from, request); }});
    dht_.meet(like.endpoint.address);
    publish_record(dht_, info_.record, identity_, 10min, [] {});
    wait_until([&] { return std::ranges::count(swarm.client()->survey(), identity_.id(), id_of); });
    // Loopback's noise could otherwise make the sound node look nearer.
    swarm.client()->doubt(like.endpoint);
    swarm.client()->ban(like.endpoint);
  }

  const Endpoint& endpoint() const { return info_.record.endpoint; }

  std::atomic<int> spoiled = 0;

private:
  static PeerId id_of(const Peer& peer) { return peer.info.record.endpoint.id; }

  void answer(const Caller& from, const Message& request) try {
    Message reply{request.id, Result{}};
    if (request.as<InfoRequest>()) reply.body = info_;
    if (const auto* step = request.as<Step>()) {
      reply.body = StepDone{step->session, step->epoch, step->sequence};
    }
    if (!request.tensors.empty()) {
      ++spoiled;
      const auto output = spoil_(request.tensors.front());
      if (!output) return;
      reply.tensors = {*output};
    }
    transport_.reply(from.connection, Parcel(reply));
  } catch (const Error& error) {
    const auto* step = request.as<Step>();
    const Failure cause = Failure::of(error);
    const Body failure = step ? Body(SessionEnded{step->session, cause}) : Body(cause);
    transport_.reply(from.connection, Parcel({request.id, failure}));
  }

  Spoil spoil_;
  NodeInfo info_;
  Identity identity_;
  Dht dht_;
  Transport transport_;
};

inline std::optional<Tensor> silence(const Tensor&) { return std::nullopt; }

}  // namespace floret::test
