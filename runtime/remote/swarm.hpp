#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>

#include "runtime/discovery/dht.hpp"
#include "runtime/discovery/membership.hpp"
#include "runtime/routing/node_table.hpp"
#include "runtime/transport/rpc.hpp"

namespace floret {

struct ClientOptions {
  /// The wait for a usable route, at the start and after each failure.
  Duration timeout = std::chrono::seconds(30);
  /// A node that keeps its heartbeat up, but takes this long over one request, counts as hung.
  Duration request_timeout = std::chrono::minutes(10);
  /// Lets one route pass through several weight types.
  bool allow_mixed = false;
  /// Announced addresses. When `allowed` is not empty, no other node is used.
  std::vector<Address> allowed;
  std::vector<Address> blocked;
  /// Of a session's input, and of all that forward and backward send.
  Encoding compression = Encoding::none;
};

/// A client's connection to a swarm, and its picture of the nodes. Any thread may use it.
class Swarm {
public:
  using Enough = std::function<bool(std::span<const Peer>)>;

  /// Fault::gone, with the likely cause, if no member answers within the timeout.
  Swarm(const Membership& membership, const Identity& identity, ClientOptions options = {},
        const std::stop_token& stop = {});
  ~Swarm();

  /// The nodes that have answered lately. It asks nobody.
  std::vector<Peer> peers() const;
  /// Searches the DHT and asks every node about itself. Returns without waiting for stragglers
  /// soon after `enough` is satisfied, and by the deadline or a stop in any case.
  std::vector<Peer> survey(const Enough& enough = {}, Time deadline = Time::max(),
                           const std::stop_token& stop = {});
  /// Starts a survey in the background, unless one has started within `age`.
  void refresh(Duration age);
  std::vector<NodeTable::Unreachable> unreachable() const;
  std::optional<Duration> round_trip(const Endpoint& node) const {
    return transport_.round_trip(node);
  }

  /// Keeps the node out of routes until it has said again what it serves.
  void doubt(const Endpoint& node);
  void ban(const Endpoint& node);

  const ClientOptions& options() const { return options_; }
  const PeerId& id() const { return id_; }
  /// Secret, and the same for every session of one identity.
  const Key& salt() const { return salt_; }
  Rpc& rpc() { return rpc_; }
  Dht& dht() { return dht_; }

private:
  void await_contact(const std::stop_token& stop);
  std::uint64_t start_survey();
  void ask(const Endpoint& node);
  template <class Change>
  auto change_table(Change change);

  ClientOptions options_;
  Membership membership_;
  std::vector<Address> first_peers_;
  PeerId id_;
  Key salt_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  NodeTable table_;
  std::uint64_t changes_ = 0;
  std::uint64_t surveys_started_ = 0;
  std::uint64_t last_search_done_ = 0;
  Time surveyed_ = Clock::now();

  Transport transport_;
  Rpc rpc_;
  Dht dht_;  // Last, since its thread calls into all of the above.
};

/// With this user's own key, which FLORET_HOME holds.
std::shared_ptr<Swarm> connect_as_user(const Membership& membership, ClientOptions options = {},
                                       const std::stop_token& stop = {});

/// A Hub id that names no revision, with the one that the swarm serves.
std::string with_served_revision(Swarm& swarm, const std::string& model,
                                 const std::stop_token& stop = {});

}  // namespace floret
