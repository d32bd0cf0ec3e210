#include "runtime/transport/transport.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

#include <poll.h>

#include "runtime/base/contains.hpp"
#include "runtime/base/descriptor_limit.hpp"
#include "runtime/base/log.hpp"
#include "runtime/net/wakeup.hpp"
#include "runtime/transport/link.hpp"
#include "runtime/transport/listener.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_links = 1024;
// Clients choose where steps go on to, and must leave a node links for its own errands.
constexpr std::size_t max_links_to_hand_on = 768;
constexpr std::size_t max_backlog_of_a_client = 4UL << 30U;
constexpr auto tick_period = 250ms;
// While some sockets are busy, the quiet ones still get their heartbeats.
constexpr auto sweep_period = 100ms;
// A ROUTER cannot say when one particular peer can take more.
constexpr auto blocked_retry = 1ms;
constexpr Duration stall = 1500ms;

/// Which sockets to look at. Asking a quiet one costs several system calls.
struct Stirring {
  std::optional<std::vector<pollfd>> only;

  bool includes(const Descriptors& descriptors) const {
    return !only || std::ranges::any_of(*only, [&](const pollfd& signalled) {
      return contains(descriptors, signalled.fd);
    });
  }
};

}  // namespace

// Sockets are used only under the mutex, and the thread waits on their descriptors without it.
// So a sender writes to its socket directly, which saves a hand-over on every leg of a token.
class Transport::Loop {
public:
  Loop(const SwarmKey& swarm, const Identity& self) : swarm_(swarm), self_(self) {
    allow_many_descriptors();
    context_.set(zmq::ctxopt::max_sockets, 4 * max_links);
  }

  std::uint16_t listen(const Address& address, int handlers, const RequestMemory& memory) {
    max_backlog_ = memory.size() / 2;
    const Admission admission(handlers, memory, [wakeup = wakeup_] { wakeup->ring(); });
    return listener_.emplace(context_, address, swarm_, self_, admission).port();
  }

  void start(Events events) {
    events_ = std::move(events);
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  void stop() { thread_ = {}; }

  bool send(const Endpoint& node, Parcel parcel, bool only_if_up) {
    const std::lock_guard lock(mutex_);
    Link* link = find_or_dial(node, only_if_up ? max_links_to_hand_on : max_links);
    if (link == nullptr || (only_if_up && !link->is_up())) return false;
    link->send(std::move(parcel), Clock::now());
    if (link->loss() || link->is_blocked() || link->has_input()) wakeup_->ring();
    return true;
  }

  void reply(ConnectionId connection, Parcel parcel) {
    const std::lock_guard lock(mutex_);
    if (!listener_) return;
    listener_->reply(connection, std::move(parcel), Clock::now());
    if (listener_->is_blocked() || listener_->has_input()) wakeup_->ring();
  }

  std::optional<Duration> round_trip(const Endpoint& node) {
    const std::lock_guard lock(mutex_);
    const auto link = links_.find(node);
    return link == links_.end() ? std::nullopt : link->second->round_trip();
  }

private:
  /// What one look at the sockets found.
  struct Turn {
    std::vector<Listener::Request> requests;
    std::vector<std::pair<Endpoint, Message>> replies;
    std::map<Endpoint, std::string> losses;
    std::vector<pollfd> descriptors;
    std::chrono::milliseconds patience = tick_period;

    void note(bool blocked, bool unread) {
      if (blocked) patience = std::min(patience, blocked_retry);
      if (unread) patience = 0ms;
    }

    void watch(const Descriptors& more) {
      for (const int descriptor : more) descriptors.push_back({descriptor, POLLIN});
    }
  };

  Link* find_or_dial(const Endpoint& node, std::size_t most_links) {
    if (const auto known = links_.find(node); known != links_.end()) return known->second.get();
    wakeup_->ring();
    try {
      if (links_.size() >= most_links) fail(Fault::busy, "this process has too many connections");
      auto link = std::make_unique<Link>(context_, node, swarm_, self_, Clock::now());
      return links_.emplace(node, std::move(link)).first->second.get();
    } catch (const std::exception& error) {
      failed_dials_[node] = error.what();
      return nullptr;
    }
  }

  void run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { wakeup_->ring(); });
    Stirring stirring;
    while (!stop.stop_requested()) {
      try {
        Turn turn = look(std::exchange(stirring, {}), Clock::now());
        deliver(turn);
        stirring = wait(turn);
      } catch (const std::exception& error) {
        log::warn("transport: {}", error.what());
      }
    }
  }

  Stirring wait(Turn& turn) {
    const int ready = ::poll(turn.descriptors.data(), turn.descriptors.size(),
                             static_cast<int>(turn.patience.count()));
    const bool rung = turn.descriptors.front().revents != 0;
    if (rung) wakeup_->clear();
    const bool has_chores = turn.patience < tick_period || Clock::now() - swept_ >= sweep_period;
    if (ready <= 0 || rung || has_chores) return {};
    std::erase_if(turn.descriptors, [](const pollfd& each) { return each.revents == 0; });
    return {std::move(turn.descriptors)};
  }

  Turn look(const Stirring& stirring, Time now) {
    const std::lock_guard lock(mutex_);
    Turn turn{.losses = std::exchange(failed_dials_, {})};
    turn.descriptors.push_back({wakeup_->descriptor(), POLLIN});
    if (!stirring.only) swept_ = now;
    if (!stirring.only && now - tidied_ >= sweep_period) tidy(now);
    if (listener_ && stirring.includes(listener_->descriptors())) {
      turn.requests = listener_->service(now);
      turn.note(listener_->is_blocked(), listener_->has_input() && listener_->has_room());
    }
    if (listener_) turn.watch(listener_->descriptors());
    const bool stalled = now - std::exchange(looked_, now) > stall;
    std::erase_if(links_, [&](const auto& entry) {
      const auto& [node, link] = entry;
      if (stalled) link->excuse_silence(now);
      if (stirring.includes(link->descriptors())) {
        for (Message& message : link->service(now))
          turn.replies.emplace_back(node, std::move(message));
        if (const auto& loss = link->loss()) turn.losses[node] = *loss;
        if (link->loss() || link->is_idle(now)) return true;
        turn.note(link->is_blocked(), link->has_input());
      }
      turn.watch(link->descriptors());
      return false;
    });
    return turn;
  }

  void tidy(Time now) {
    tidied_ = now;
    if (listener_) listener_->sweep(now);
    std::vector<Backlog> backlogs = listener_ ? listener_->backlogs() : std::vector<Backlog>();
    for (const auto& [node, link] : links_) {
      backlogs.push_back({node.id, link->backlog(), [link = link.get()] {
                            link->give_up("too much is waiting in the connection");
                          }});
    }
    trim(std::move(backlogs), max_backlog_);
  }

  void deliver(Turn& turn) {
    for (auto& [caller, message, permit] : turn.requests) {
      events_.on_request(caller, std::move(message), std::move(permit));
    }
    for (auto& [node, message] : turn.replies) {
      if (events_.on_reply) events_.on_reply(node, std::move(message));
    }
    for (const auto& [node, cause] : turn.losses) {
      if (events_.on_loss) events_.on_loss(node, cause);
    }
    if (events_.on_tick && looked_ - ticked_ >= tick_period) events_.on_tick(ticked_ = looked_);
  }

  SwarmKey swarm_;
  Identity self_;
  Events events_;
  std::shared_ptr<Wakeup> wakeup_ = std::make_shared<Wakeup>();  // Permits may outlive this.
  std::size_t max_backlog_ = max_backlog_of_a_client;
  zmq::context_t context_;
  std::mutex mutex_;
  std::optional<Listener> listener_;
  std::map<Endpoint, std::unique_ptr<Link>> links_;
  std::map<Endpoint, std::string> failed_dials_;
  Time looked_ = Clock::now();
  Time swept_;
  Time tidied_;
  Time ticked_;
  std::jthread thread_;
};

Transport::Transport(const SwarmKey& swarm, const Identity& self)
    : loop_(std::make_unique<Loop>(swarm, self)) {}

Transport::~Transport() = default;

std::uint16_t Transport::listen(const Address& address, int handlers, const RequestMemory& memory) {
  return loop_->listen(address, handlers, memory);
}

void Transport::start(Events events) { loop_->start(std::move(events)); }

void Transport::stop() { loop_->stop(); }

void Transport::send(const Endpoint& node, Parcel parcel) {
  loop_->send(node, std::move(parcel), /*only_if_up=*/false);
}

bool Transport::send_if_linked(const Endpoint& node, Parcel parcel) {
  return loop_->send(node, std::move(parcel), /*only_if_up=*/true);
}

void Transport::reply(ConnectionId connection, Parcel parcel) {
  loop_->reply(connection, std::move(parcel));
}

std::optional<Duration> Transport::round_trip(const Endpoint& node) const {
  return loop_->round_trip(node);
}

}  // namespace floret
