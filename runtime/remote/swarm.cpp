#include "runtime/remote/swarm.hpp"

#include <algorithm>

#include "runtime/base/contains.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/base/log.hpp"
#include "runtime/discovery/contact.hpp"
#include "runtime/discovery/directory.hpp"
#include "runtime/discovery/revision.hpp"
#include "runtime/transport/stoppable.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr Duration info_timeout = 4s;
constexpr Duration least_grace = 50ms;

// Spares are known, and connected, before they are needed. A client that knows few nodes looks
// often, since it would lose the swarm if they all died before it had met another.
Duration refresh_period(std::size_t known) {
  return std::clamp<Duration>(known * known * 250ms, 250ms, 5s);
}

}  // namespace

template <class Change>
auto Swarm::change_table(Change change) {
  const std::lock_guard lock(mutex_);
  ++changes_;
  changed_.notify_all();
  return change();
}

Swarm::Swarm(const Membership& membership, const Identity& identity, ClientOptions options,
             const std::stop_token& stop)
    : options_(std::move(options)),
      membership_(membership),
      first_peers_(membership.peers.empty() ? std::vector{Address::loopback()} : membership.peers),
      id_(identity.id()),
      salt_(identity.secret_for("floret cache salt")),
      transport_(membership.key, identity),
      rpc_(transport_),
      dht_(membership.key, id_, std::nullopt) {
  await_contact(stop);
  Transport::Events events = rpc_.events();
  events.on_loss = [this, next = events.on_loss](const Endpoint& node, const std::string& cause) {
    change_table([&] { table_.note_loss(node, cause, Clock::now()); });
    next(node, cause);
  };
  events.on_tick = [this, next = events.on_tick](Time now) {
    next(now);
    std::unique_lock lock(mutex_);
    const std::size_t known = table_.answering();
    lock.unlock();
    refresh(refresh_period(known));
  };
  transport_.start(std::move(events));
}

Swarm::~Swarm() {
  transport_.stop();
  std::vector<Address> members;
  for (const Peer& peer : peers()) members.push_back(peer.info.record.endpoint.address);
  membership_.remember(std::move(members));
}

void Swarm::await_contact(const std::stop_token& stop) {
  const Time deadline = Clock::now() + options_.timeout;
  bool said_so = false;
  while (const auto silence = make_contact(
             dht_, first_peers_, std::max<Duration>(deadline - Clock::now(), 100ms), stop)) {
    check_not_stopped(stop);
    if (!silence->shut_out_by.empty() || Clock::now() >= deadline) {
      fail(Fault::gone, "cannot join the swarm: {}", silence->explanation);
    }
    if (!std::exchange(said_so, true)) log::info("waiting for the swarm: {}", silence->explanation);
  }
}

std::vector<Peer> Swarm::peers() const {
  std::unique_lock lock(mutex_);
  std::vector<Peer> peers = table_.peers(Clock::now());
  lock.unlock();
  for (Peer& peer : peers) {
    peer.round_trip = round_trip(peer.info.record.endpoint).value_or(100ms);
  }
  return peers;
}

std::vector<Peer> Swarm::survey(const Enough& enough, Time deadline, const std::stop_token& stop) {
  const Time start = Clock::now();
  // A search forgets members that were silent, and they may be all that it knew.
  if (!dht_.heard_since(start - 1s)) {
    for (const Address& peer : first_peers_) dht_.meet(peer);
    for (const Peer& peer : peers()) dht_.meet(peer.info.record.endpoint.address);
  }
  const std::uint64_t round = start_survey();
  std::uint64_t seen = 0;
  for (;;) {
    std::unique_lock lock(mutex_);
    const Time wake = std::min(deadline, Clock::now() + stop_check_period);
    changed_.wait_until(lock, wake, [&] { return changes_ != seen; });
    seen = changes_;
    const Time now = Clock::now();
    const bool searched = last_search_done_ >= round || now - start >= longest_search;
    const bool complete = searched && !table_.is_asking();
    lock.unlock();
    std::vector<Peer> found = peers();
    if (complete || now >= deadline || stop.stop_requested()) return found;
    // Better nodes may be about to answer, so they get as long again as the first ones took.
    if (enough && enough(found))
      deadline = std::min(deadline, now + std::max(now - start, least_grace));
  }
}

void Swarm::refresh(Duration age) {
  std::unique_lock lock(mutex_);
  const bool due = Clock::now() - surveyed_ >= age;
  lock.unlock();
  if (due) start_survey();
}

std::uint64_t Swarm::start_survey() {
  std::unique_lock lock(mutex_);
  surveyed_ = Clock::now();
  const std::uint64_t round = ++surveys_started_;
  const std::vector<Endpoint> known = table_.start_asking_all(surveyed_);
  lock.unlock();
  for (const Endpoint& node : known) ask(node);
  search_records(
      dht_,
      [this](const NodeRecord& record) {
        const Address& address = record.endpoint.address;
        if (contains(options_.blocked, address)) return;
        if (!options_.allowed.empty() && !contains(options_.allowed, address)) return;
        if (change_table([&] { return table_.note_record(record, Clock::now()); })) {
          ask(record.endpoint);
        }
      },
      [this, round] {
        change_table([&] { last_search_done_ = std::max(last_search_done_, round); });
      });
  return round;
}

void Swarm::ask(const Endpoint& node) {
  const auto note = [this, node](const Message& answer) {
    change_table([&] { table_.note_answer(node, answer, Clock::now()); });
  };
  try {
    rpc_.call(node, {0, InfoRequest{}}, info_timeout, note);
  } catch (const Error& error) {
    note({0, Failure::of(error)});  // The table asks no node again that is yet to answer.
  }
}

std::vector<NodeTable::Unreachable> Swarm::unreachable() const {
  const std::lock_guard lock(mutex_);
  return table_.unreachable();
}

void Swarm::doubt(const Endpoint& node) {
  if (change_table([&] { return table_.doubt(node.id); })) ask(node);
}

void Swarm::ban(const Endpoint& node) {
  change_table([&] { table_.ban(node.id, Clock::now()); });
}

std::shared_ptr<Swarm> connect_as_user(const Membership& membership, ClientOptions options,
                                       const std::stop_token& stop) {
  return std::make_shared<Swarm>(membership, Identity::load_or_create(state_home() / "client.key"),
                                 std::move(options), stop);
}

std::string with_served_revision(Swarm& swarm, const std::string& model,
                                 const std::stop_token& stop) {
  const auto adopted = [&](std::span<const Peer> peers) {
    std::vector<NodeRecord> records;
    for (const Peer& peer : peers) records.push_back(peer.info.record);
    return adopt_revision(model, records);
  };
  if (!lacks_revision(model)) return model;
  return adopted(
      swarm.survey([&](auto peers) { return adopted(peers) != model; }, Time::max(), stop));
}

}  // namespace floret
