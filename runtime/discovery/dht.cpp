#include "runtime/discovery/dht.hpp"

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include <opendht/dht.h>

#include "runtime/base/log.hpp"
#include "runtime/discovery/sealed_socket.hpp"
#include "runtime/net/wakeup.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;
using std::chrono::ceil;

constexpr std::size_t max_greeted = 4096;
constexpr Duration greeting_lasts = 10s;
constexpr int max_searches_under_way = 32;
constexpr std::size_t max_waiting_puts = 65'536;
constexpr std::size_t puts_at_once = 16;
// A put that takes longer is probably waiting for the dead, and no longer holds the others up.
constexpr Duration put_holds_up = 100ms;

struct Put {
  std::string key;
  std::string value;
  Duration lifetime;
  std::function<void()> done;
};

// OpenDHT ties a lifetime to a value's type, so there is one type for each number of seconds.
dht::ValueType::Id type_lasting(std::chrono::seconds lifetime) {
  constexpr int first_type = 1000;
  return first_type + std::clamp(lifetime, 1s, Dht::max_lifetime).count();
}

void start(dht::Dht& table, Put put) {
  // Each put is a new value: an edit in place could be read stale.
  auto entry = std::make_shared<dht::Value>(type_lasting(ceil<std::chrono::seconds>(put.lifetime)),
                                            dht::Blob(put.value.begin(), put.value.end()));
  table.put(dht::InfoHash::get(put.key), entry,
            dht::DoneCallbackSimple([done = std::move(put.done)](bool) { done(); }));
}

dht::Config configure(const PeerId& self, bool is_client) {
  dht::Config config;
  // A restarted node takes its old place in routing tables, so it leaves no ghost.
  if (!is_client) config.node_id = dht::InfoHash::get(self.data(), self.size());
  config.public_stable = true;
  // Members on one machine share an address.
  config.max_req_per_sec = config.max_peer_req_per_sec = 50'000;
  config.max_store_size = 32 << 20;
  config.max_store_keys = 65'536;
  return config;
}

}  // namespace

// OpenDHT's own runner would hold requests back while any greeting is unanswered.
class Dht::Loop {
public:
  Loop(std::unique_ptr<SealedSocket> socket, const dht::Config& config)
      : socket_(*socket), table_(std::move(socket), config, std::shared_ptr<dht::Logger>()) {
    for (auto lifetime = 1s; lifetime <= max_lifetime; ++lifetime) {
      table_.registerType({type_lasting(lifetime), "", lifetime});
    }
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  template <class Action>
  void with_table(Action action) {
    const std::lock_guard lock(mutex_);
    action(table_);
    wakeup_.ring();
  }

  const SealedSocket& socket() const { return socket_; }

  std::atomic<Time> heard = Time::min();
  int searches_under_way = 0;
  std::deque<Put> waiting_puts;

private:
  void run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { wakeup_.ring(); });
    std::vector<pollfd> descriptors{{wakeup_.descriptor(), POLLIN}};
    socket_.watch(descriptors);
    while (!stop.stop_requested()) {
      const Time next = std::min(turn(), Clock::now() + 1min);
      const auto patience = ceil<std::chrono::milliseconds>(std::max(next, Time{}) - Clock::now());
      ::poll(descriptors.data(), descriptors.size(),
             static_cast<int>(std::max(patience, 0ms).count()));
      wakeup_.clear();
    }
  }

  Time turn() try {
    const std::lock_guard lock(mutex_);
    for (const auto& [bytes, sender, from_client] : socket_.receive()) {
      const Time now = Clock::now();
      table_.periodic(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(), sender,
                      now);
      if (!from_client) greet_back(sender, now);
    }
    start_waiting_puts(Clock::now());
    const Time next = table_.periodic(nullptr, 0, dht::SockAddr(), Clock::now());
    if (waiting_puts.empty()) return next;
    if (puts_under_way_.size() < puts_at_once) return Clock::now();
    return std::min(next, puts_under_way_.begin()->second + put_holds_up);
  } catch (const std::exception& error) {
    log::warn("discovery: {}", error.what());
    return Clock::now() + 100ms;
  }

  void start_waiting_puts(Time now) {
    std::erase_if(puts_under_way_,
                  [&](const auto& entry) { return now - entry.second >= put_holds_up; });
    for (auto room = puts_at_once - puts_under_way_.size(); room > 0 && !waiting_puts.empty();
         --room) {
      Put put = std::move(waiting_puts.front());
      waiting_puts.pop_front();
      puts_under_way_[++puts_started_] = now;
      put.done = [this, number = puts_started_, done = std::move(put.done)] {
        puts_under_way_.erase(number);
        done();
      };
      start(table_, std::move(put));
    }
  }

  // A member is passed on to others only once it has replied to something.
  void greet_back(const dht::SockAddr& sender, Time now) {
    heard = now;
    if (greeted_.size() >= max_greeted) greeted_.clear();
    Time& greeted = greeted_.try_emplace(sender, now - greeting_lasts).first->second;
    if (now - greeted < greeting_lasts) return;
    greeted = now;
    table_.pingNode(sender);
  }

  SealedSocket& socket_;
  std::mutex mutex_;
  std::uint64_t puts_started_ = 0;
  std::map<std::uint64_t, Time> puts_under_way_;  // The table's last callbacks still use it.
  dht::Dht table_;
  std::map<dht::SockAddr, Time> greeted_;
  Wakeup wakeup_;
  std::jthread thread_;
};

Dht::Dht(const SwarmKey& swarm, const PeerId& self, const std::optional<Address>& address)
    : loop_(std::make_unique<Loop>(std::make_unique<SealedSocket>(swarm, address),
                                   configure(self, !address))) {}

Dht::~Dht() = default;

std::uint16_t Dht::port() const { return loop_->socket().getBoundRef(AF_UNSPEC).getPort(); }

void Dht::meet(const Address& address) {
  for (const SocketAddress& target : resolve(address)) {
    loop_->with_table([&](dht::Dht& table) { table.pingNode({target.get(), target.length}); });
  }
}

bool Dht::heard_since(Time time) const { return loop_->heard.load() >= time; }

void Dht::put(const std::string& key, const std::string& value, Duration lifetime,
              std::function<void()> done) {
  loop_->with_table(
      [&](dht::Dht& table) { start(table, {key, value, lifetime, std::move(done)}); });
}

void Dht::put_in_turn(std::string key, std::string value, Duration lifetime,
                      std::function<void()> done) {
  loop_->with_table([&](dht::Dht&) {
    if (loop_->waiting_puts.size() >= max_waiting_puts) {
      done();
    } else {
      loop_->waiting_puts.push_back({std::move(key), std::move(value), lifetime, std::move(done)});
    }
  });
}

void Dht::get(const std::string& key, std::function<void(std::string_view)> found,
              std::function<void()> done) {
  const auto never_enough = [found = std::move(found)](std::string_view value) {
    found(value);
    return false;
  };
  get_until(key, never_enough, std::move(done));
}

void Dht::get_until(const std::string& key, std::function<bool(std::string_view)> is_enough,
                    std::function<void()> done) {
  const dht::GetCallbackSimple on_value = [is_enough = std::move(is_enough)](const auto& value) {
    return !is_enough({reinterpret_cast<const char*>(value->data.data()), value->data.size()});
  };
  int& under_way = loop_->searches_under_way;
  const dht::DoneCallbackSimple on_done = [&under_way, done = std::move(done)](bool) {
    --under_way;
    done();
  };
  loop_->with_table([&](dht::Dht& table) {
    if (++under_way > max_searches_under_way) {
      on_done(false);
    } else {
      table.get(dht::InfoHash::get(key), on_value, on_done);
    }
  });
}

}  // namespace floret
