#pragma once

#include <deque>

#include <doctest/doctest.h>

#include "runtime/serving/node_status.hpp"
#include "runtime/serving/peer_service.hpp"
#include "tests/support/outcomes.hpp"
#include "tests/support/records.hpp"

namespace floret::test {

/// Only its identity and its size are real.
inline HeldPart stand_in_part(std::int64_t values, std::uint64_t bytes) {
  const auto owner = std::make_shared<char>();
  return {{owner, reinterpret_cast<const PackedAdapter*>(owner.get())}, values, bytes};
}

/// A node that serves blocks 2:6 of 8, and only writes down what it is asked to do.
struct FakeHost : Host {
  struct Reservation {
    Ticket ticket;
    int device;
    CacheClaims claims;
    Time deadline;
  };

  NodeInfo info() const override { return status.info(Time{}); }
  ExpertList experts() const override { return {{{ExpertUid::parse("e.1"), 7}}}; }
  bool is_leaving(BlockRange blocks) const override { return status.is_leaving(blocks); }
  Lease use(BlockRange blocks) override { return status.use(blocks); }
  std::vector<DeviceRange> split(BlockRange blocks) const override { return shares.split(blocks); }
  Ticket new_ticket() override { return ++tickets; }
  void submit(Ticket ticket, Task task) override { tasks.emplace_back(ticket, std::move(task)); }

  Lease reserve(Ticket ticket, int device, CacheClaims claims, Time deadline) override {
    reservations.push_back({ticket, device, std::move(claims), deadline});
    return cache;
  }

  void note_reused(std::uint64_t tokens) override { reused_tokens += tokens; }

  const RequestMemory& request_memory() override { return memory; }
  Guarded<AdapterShelf>& adapter_shelf() override { return shelf; }
  Guarded<ActivationCache>& activation_cache() override { return activations; }

  HeldPart pack_adapter(int, const AdapterPart& part) override {
    return stand_in_part(part.layout().size(), part.values().bytes().size());
  }

  HeldPart preloaded_adapter(const std::string& digest, int) override {
    if (digest != "preloaded") fail(Fault::gone, "this node lacks the adapter");
    return stand_in_part(1, 4);
  }

  void reply(ConnectionId connection, Message message) override {
    last_connection = connection;
    replies.push_back(std::move(message));
  }

  bool hand_on(const Endpoint& node, const Message& message) override {
    if (reaches_others) handed_on.emplace_back(node, message);
    return reaches_others;
  }

  void dial_back(const Caller&, RequestId, const Address& address) override {
    dialled.push_back(address);
  }

  long caches_held() const { return cache.use_count() - 1; }

  NodeStatus status{{.record = node_record(1, 8, {2, 6}), .max_batch_size = 256}};
  RequestMemory memory;
  Guarded<AdapterShelf> shelf{AdapterShelf(1U << 20U)};
  Guarded<ActivationCache> activations{ActivationCache(1U << 20U)};
  BlockShares shares;
  bool reaches_others = true;
  Ticket tickets = 0;
  std::uint64_t reused_tokens = 0;
  Lease cache = std::make_shared<int>();
  std::vector<Reservation> reservations;
  std::deque<std::pair<Ticket, Task>> tasks;
  std::deque<Message> replies;
  ConnectionId last_connection = 0;
  std::vector<std::pair<Endpoint, Message>> handed_on;
  std::vector<Address> dialled;
};

inline Tensor hidden(std::int64_t tokens, float value = 0) {
  return column(Values(2 * tokens, value)).reshape({tokens, 2});
}

/// One peer's service on that node.
struct ServedPeer {
  static constexpr Caller owner{{1}, 1};
  static constexpr Caller other_node{{2}, 2};

  void send(Body body, std::vector<Tensor> tensors = {}, RequestId id = 9,
            Caller from = owner) const {
    service->receive(from, {id, std::move(body), std::move(tensors)}, now);
  }

  Task& next_task() {
    REQUIRE_FALSE(host.tasks.empty());
    return host.tasks.front().second;
  }

  /// Finishes the oldest task, and returns it.
  Task finish_with(Outcome outcome) {
    Task task = std::move(next_task());
    const Ticket ticket = host.tasks.front().first;
    host.tasks.pop_front();
    service->finish(ticket, std::move(outcome), now);
    return task;
  }

  /// Each block adds 1 on the way forward, and 10 on the way back.
  Task run_task() {
    const Task& task = next_task();
    const auto blocks = static_cast<float>(task.blocks.size());
    return finish_with(hidden(task.tokens(), task.pass == Pass::backward
                                                 ? task.output_gradient.floats()[0] + 10 * blocks
                                                 : task.input.floats()[0] + blocks));
  }

  std::vector<Task> run_all() {
    std::vector<Task> tasks;
    while (!host.tasks.empty()) tasks.push_back(run_task());
    return tasks;
  }

  /// Takes the oldest reply, which must be of this kind.
  template <class Kind>
  Kind reply() {
    REQUIRE_FALSE(host.replies.empty());
    last_reply = std::move(host.replies.front());
    host.replies.pop_front();
    REQUIRE(last_reply.as<Kind>() != nullptr);
    return *last_reply.as<Kind>();
  }

  static void check_cause(const Failure& cause, Fault fault, const std::string& naming) {
    CAPTURE(cause.message);
    CHECK(cause.fault == fault);
    CHECK_MESSAGE(cause.message.find(naming) != std::string::npos, "expected: " << naming);
  }

  void check_refused(Fault fault, const std::string& naming) {
    check_cause(reply<Failure>(), fault, naming);
  }

  FakeHost host;
  Time now{std::chrono::hours(1)};
  std::unique_ptr<PeerService> service =
      std::make_unique<PeerService>(host, owner.peer, SessionTimeouts{});
  Message last_reply;
};

}  // namespace floret::test
