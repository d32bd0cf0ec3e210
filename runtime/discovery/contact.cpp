#include "runtime/discovery/contact.hpp"

#include <thread>

#include "runtime/net/probe.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_explained = 3;
constexpr Duration time_to_answer = 3s;

bool greet_until(Dht& dht, std::span<const Address> peers, Time deadline,
                 const std::stop_token& stop) {
  Time greeted;
  Duration pause = 100us;
  while (!dht.heard_since(Time{}) && Clock::now() < deadline && !stop.stop_requested()) {
    if (Clock::now() - greeted >= 250ms) {
      for (const Address& peer : peers) dht.meet(peer);
      greeted = Clock::now();
    }
    std::this_thread::sleep_for(pause);
    pause = std::min<Duration>(2 * pause, 20ms);
  }
  return dht.heard_since(Time{});
}

}  // namespace

std::optional<Silence> make_contact(Dht& dht, std::span<const Address> peers, Duration patience,
                                    const std::stop_token& stop) {
  const Time deadline = Clock::now() + patience;
  if (greet_until(dht, peers, Clock::now() + std::min<Duration>(patience, 500ms), stop)) {
    return std::nullopt;
  }
  Silence silence;
  for (const Address& peer : peers.first(std::min(peers.size(), max_explained))) {
    const Presence presence = probe(peer);
    if (presence == Presence::node) silence.shut_out_by.push_back(peer);
    silence.explanation +=
        (silence.explanation.empty() ? "" : "; ") + explain_silence(peer, presence);
  }
  // A node that started just now deserves a moment; with nobody there, the caller asks again.
  const Time last_chance = Clock::now() + (silence.shut_out_by.empty() ? 0s : time_to_answer);
  if (greet_until(dht, peers, std::min(deadline, last_chance), stop)) return std::nullopt;
  return silence;
}

}  // namespace floret
