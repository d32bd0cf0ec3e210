// A member that asks far too much of one node, in every way at once, until its stdin closes.
//   probe_overload ADDRESS
#include <iostream>
#include <list>
#include <random>
#include <thread>

#include <nlohmann/json.hpp>

#include "runtime/base/guarded.hpp"
#include "runtime/remote/swarm.hpp"
#include "runtime/serving/peer_service.hpp"
#include "tests/support/raw_peer.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

constexpr int overload = 10;
constexpr int tokens = 128;

class Overload {
public:
  explicit Overload(const std::string& address)
      : membership_(Membership::resolve({address}, std::nullopt)),
        swarm_(membership_, Identity(), {}),
        info_(swarm_.survey().at(0).info),
        node_(info_.record.endpoint),
        model_(info_.record.model.value_or(ModelCard{})),
        input_(Tensor::zeros({tokens, model_.hidden_size})) {
    std::ranges::fill(input_.floats(), 0.25F);
    output_ = swarm_.rpc().call(node_, forward(), 1min).get().tensors.at(0);
  }

  void ask_for_passes() {
    std::vector<std::future<Message>> replies(overload * PeerService::max_jobs);
    for (auto& reply : replies) reply = swarm_.rpc().call(node_, forward(), 5min);
    for (auto& reply : replies) count("passes", judge(reply.get()));
  }

  /// It keeps the cache full, and leaves steps in it whose turn never comes.
  void hoard_sessions() {
    const std::size_t session_bytes =
        CacheClaim{info_.record.blocks, 1, tokens}.pages() * info_.page_bytes;
    std::map<SessionId, std::future<Message>> replies;
    while (replies.size() < overload * info_.cache_size / session_bytes) {
      const SessionId id = random_id();
      swarm_.rpc().watch_session(node_, id, [](const Message&) {});
      replies[id] = swarm_.rpc().call(node_, open(id), 5min);
    }
    for (auto& [id, reply] : replies) {
      const std::string outcome = judge(reply.get());
      count("sessions", outcome);
      for (std::uint32_t sequence = 1; outcome == "admitted" && sequence < max_steps_ahead;
           ++sequence) {
        swarm_.rpc().send(node_, step(id, sequence));
      }
    }
    std::this_thread::sleep_for(5s);
    for (const auto& [id, reply] : replies) swarm_.rpc().close_session(id);
  }

  void leave_replies_unread() {
    RawPeer peer(node_, membership_.key, rude_);
    for (int round = 0; round < 100 && !peer.was_cut_off(); ++round) {
      for (int i = 0; i < 100; ++i) peer.send(i % 10 == 0 ? forward() : Message{1, InfoRequest{}});
      std::this_thread::sleep_for(50ms);
    }
    count("unread replies", peer.was_cut_off() ? "cut off" : "left");
  }

  void send_endless_frames() {
    RawPeer peer(node_, membership_.key, rude_);
    peer.send_frames(20'000);
    const Time deadline = Clock::now() + 1min;
    while (!peer.was_cut_off() && Clock::now() < deadline) std::this_thread::sleep_for(10ms);
    count("endless frames", peer.was_cut_off() ? "cut off" : "left");
    std::this_thread::sleep_for(2s);
  }

  void stall_uploads() {
    const Message large{1, Forward{}, {Tensor::zeros({2, 1 << 20})}};
    std::list<RawPeer> peers;
    for (int i = 0; i < 40; ++i) peers.emplace_back(node_, membership_.key, rude_).send(large, 16);
    std::this_thread::sleep_for(4s);
    for (RawPeer& peer : peers) {
      const auto reply = peer.reply();
      count("stalled uploads", reply ? judge(*reply) : "admitted");
    }
  }

  void connect_and_say_nothing() {
    std::list<SilentCaller> callers;
    for (int i = 0; i < 700; ++i) callers.emplace_back("127.0.0.9", node_.address);
    std::this_thread::sleep_for(3s);
    for (const SilentCaller& caller : callers) {
      count("silent connections", caller.was_cut_off() ? "cut off" : "left");
    }
  }

  void send_garbage() {
    RawPeer peer(node_, membership_.key, rude_);
    for (int round = 0; round < 100; ++round) {
      for (const Message& sound : {forward(), open(1), step(1, 0), Message{1, KeepAlive{{1}}}}) {
        const Packet packet = damaged(Parcel(sound).frames);
        if (!names_an_address(packet) && peer.send(packet)) count("garbage", "sent");
      }
      std::this_thread::sleep_for(20ms);
      while (peer.reply()) count("garbage", "answered");
    }
  }

  nlohmann::json counts() { return *counts_.lock(); }

private:
  Message forward() const {
    return {1, Forward{model_.digest, info_.record.blocks, {tokens}}, {input_}};
  }

  Message open(SessionId session) const {
    return {1, Open{session, model_.digest, info_.record.blocks, 1, tokens}};
  }

  Message step(SessionId session, std::uint32_t sequence) const {
    return {0, Step{swarm_.id(), session, 1, sequence, {{0, 0, tokens}}}, {input_}};
  }

  std::string judge(const Message& reply) const {
    if (const auto* failure = reply.as<Failure>()) {
      return failure->fault == Fault::busy ? "busy" : failure->message;
    }
    const bool is_right =
        reply.tensors.empty() || std::ranges::equal(reply.tensors[0].bytes(), output_.bytes());
    return is_right ? "admitted" : "wrong";
  }

  Packet damaged(Packet packet) {
    for (auto left = 1 + random_() % 4; left > 0; --left) {
      std::string& frame = packet[random_() % 3 == 0 ? packet.size() - 1 : 0];
      const std::size_t place = random_() % frame.size();
      frame[place] = static_cast<char>(random_());
      if (random_() % 8 == 0) frame.resize(place + 1);
    }
    return packet;
  }

  /// The node would dial it, and chance could make it anyone's.
  static bool names_an_address(const Packet& packet) try {
    const Body body = decode_envelope(packet.front()).body;
    const auto* step = std::get_if<Step>(&body);
    return std::holds_alternative<DialBack>(body) || (step && !step->onward.empty());
  } catch (const Error&) {
    return false;
  }

  void count(const std::string& what, const std::string& outcome) {
    ++(*counts_.lock())[what][outcome];
  }

  Membership membership_;
  Swarm swarm_;
  Identity rude_;
  NodeInfo info_;
  Endpoint node_;
  ModelCard model_;
  Tensor input_;
  Tensor output_;
  std::mt19937 random_{1};
  Guarded<std::map<std::string, std::map<std::string, int>>> counts_;
};

void run(const std::string& address) {
  Overload member(address);
  std::vector<std::jthread> threads;
  for (const auto round :
       {&Overload::ask_for_passes, &Overload::hoard_sessions, &Overload::leave_replies_unread,
        &Overload::send_endless_frames, &Overload::stall_uploads,
        &Overload::connect_and_say_nothing, &Overload::send_garbage}) {
    threads.emplace_back([&member, round](const std::stop_token& stop) {
      while (!stop.stop_requested()) (member.*round)();
    });
  }
  std::cout << "ready\n" << std::flush;
  std::cin.get();
  for (std::jthread& thread : threads) thread.request_stop();
  threads.clear();
  std::cout << member.counts() << '\n';
}

}  // namespace
}  // namespace floret::test

int main(int argc, char** argv) {
  try {
    if (argc != 2) floret::refuse("usage: probe_overload ADDRESS");
    floret::test::run(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
