// An input is one connection's packets. They are put together, and a node serves the messages.

#include <set>

#include <fmt/format.h>

#include "runtime/adapter/adapter_key.hpp"
#include "runtime/wire/chunking.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/served_peer.hpp"

namespace floret::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view next_frame = "\n++++\n";

ExpertSchema schema() {
  return {"custom", {{DType::f32, {-1, 2}}, {DType::i64, {-1}}}, {{DType::f32, {-1, 2}}}};
}

Message delivered(const Message& message) {
  Outbox outbox;
  Assembler assembler;
  outbox.push(Parcel(message));
  for (;; outbox.pop()) {
    expect(!outbox.empty(), "a message's packets complete it");
    if (auto whole = assembler.add(outbox.front())) return std::move(*whole);
  }
}

void check_round_trip(const Message& message) {
  expect(Parcel(delivered(message)).frames == Parcel(message).frames,
         "a message arrives as it was sent");
}

/// What the kernels take on trust.
void check_task(const Task& task) {
  if (task.expert) {
    expect(task.tokens() > 0 && task.input.shape() == Shape{task.tokens(), 2} &&
               task.further_inputs.size() == (task.pass == Pass::backward ? 2 : 1),
           "an expert's task fits its schema");
    return;
  }
  expect(!task.blocks.empty() && BlockRange{2, 6}.contains(task.blocks), "its blocks are hosted");
  expect(task.adapters.empty() || std::ssize(task.adapters) == task.blocks.size(),
         "each block has its adapter");
  std::int64_t tokens = 0;
  for (const int length : task.lengths) {
    expect(length > 0, "no row is empty");
    tokens += length;
  }
  std::set<int> rows;
  for (const auto& [row, position, count] : task.rows) {
    expect(row >= 0 && rows.insert(row).second && position >= 0 && count > 0 &&
               position + count <= test::model_of_depth(8).context_length,
           "a step names each row once, within the context");
    tokens += count;
  }
  expect(tokens > 0 && task.input.shape() == Shape{tokens, 2}, "the input has the rows' tokens");
}

/// A node whose two devices work only when they are told to.
class Node {
public:
  Node() {
    peer_.host.shares = BlockShares(std::array{2, 2}, 2);
    peer_.host.status.update([](NodeInfo& info) { info.expert_schema = schema(); });
  }

  void receive(const Message& message) {
    if (message.as<Ping>()) work();
    if (message.as<Pong>()) peer_.service->expire(peer_.now += 6s);
    // Steps also come from other nodes.
    const bool is_handed_on = message.as<Step>() && message.id != 0;
    peer_.service->receive(is_handed_on ? test::ServedPeer::other_node : test::ServedPeer::owner,
                           message, peer_.now);
  }

  void work() {
    test::FakeHost& host = peer_.host;
    for (; granted_ < host.reservations.size(); ++granted_) {
      peer_.service->finish(host.reservations[granted_].ticket, Tensor(), peer_.now);
    }
    while (!host.tasks.empty()) {
      auto [ticket, task] = std::move(host.tasks.front());
      host.tasks.pop_front();
      check_task(task);
      const Tensor output = test::hidden(task.is_prompt ? (task.tokens() + 1) / 2 : task.tokens());
      peer_.service->finish(ticket, task.expert ? Outcome(Tensors{output}) : output, peer_.now);
    }
    expect(peer_.service->jobs() == 0, "every request ends");
  }

  /// Whether it has refused nothing.
  bool check_replies() {
    bool served = true;
    for (const Message& reply : peer_.host.replies) {
      const auto* ended = reply.as<SessionEnded>();
      const Failure* failure = ended ? &ended->cause : reply.as<Failure>();
      if (failure) expect(failure->fault != Fault::internal, failure->message);
      served = served && failure == nullptr;
      delivered(reply);
    }
    for (const auto& [node, step] : peer_.host.handed_on) check_round_trip(step);
    return served;
  }

private:
  test::ServedPeer peer_;
  std::size_t granted_ = 0;
};

bool run(std::string_view input) {
  Assembler assembler;
  Node node;
  bool is_sound = true;
  for (const std::string& packet : parts_of(input)) {
    std::optional<Message> message;
    try {
      message = assembler.add(parts_of(packet, next_frame));
    } catch (const Malformed&) {
      is_sound = false;
    }
    if (!message) continue;
    check_round_trip(*message);
    node.receive(*message);
  }
  node.work();
  return node.check_replies() && is_sound;
}

std::string input_of(const std::vector<Packet>& packets) {
  Inputs parts;
  for (const Packet& packet : packets) {
    parts.push_back(fmt::format("{}", fmt::join(packet, next_frame)));
  }
  return fmt::format("{}", fmt::join(parts, next_part));
}

Packet packet(RequestId id, Body body, Tensors tensors = {}, Encoding encoding = Encoding::none) {
  return Parcel({id, std::move(body), std::move(tensors), encoding}).frames;
}

/// A sender would chunk only far larger tensors.
std::vector<Packet> in_chunks(const Packet& whole) {
  Envelope envelope = decode_envelope(whole.front());
  envelope.chunked = true;
  std::vector<Packet> packets{{encode_envelope(envelope)}};
  for (const std::string& frame : std::span(whole).subspan(1)) {
    for (const std::string& half : {frame.substr(0, 5), frame.substr(5)}) {
      packets.push_back({encode_envelope({.body = Chunk{}}), half});
    }
  }
  return packets;
}

Inputs requests() {
  using test::hidden;
  const AdapterPart part({1, 2, {{"layer", 2, 2, 1, 0.5F}}});
  const Packet put = packet(1, PutAdapter{"digest", 2, part.layout(), 7}, {part.values()});
  const AdapterChoice own{"", {key_of(2, part), Key{}}};
  const Forward pass{"digest", {2, 4}, {1, 2}, own, true};
  const Hop hop{{{"node.example", 7472}, Key{8}}, 9};
  const Packet open = packet(1, Open{5, "digest", {2, 6}, 2, 64, 1s, Key{7}, {"preloaded"}});
  const Packet prompt = packet(0, Step{Key{1}, 5, 1, 0, {{0, 0, 20}, {1, 0, 1}}, {}, 0, {hop}},
                               {hidden(21)}, Encoding::float16);
  const Packet reorder = packet(2, Step{Key{1}, 5, 1, 1, {{1, 20, 1}}, {0, 0}, 1}, {hidden(1)});
  const ExpertUid uid{"e", {1}};
  const Tensor index = decode_tensor({DType::i64, {1}}, std::string(8, 0));
  return {
      input_of({open, prompt, packet(0, Ping{}), reorder, packet(0, Pong{})}),
      input_of({open, packet(0, Ping{}), reorder, prompt, packet(0, KeepAlive{{5, 6}}),
                packet(0, Close{5})}),
      input_of({put, packet(2, pass, {hidden(3)}), packet(0, Ping{}),
                packet(3, Backward{pass}, {hidden(3), hidden(3)}), packet(0, Cancel{4})}),
      input_of({put, packet(2, FindAdapter{{2, 4}, own})}),
      input_of(in_chunks(packet(1, Backward{{"digest", {2, 6}, {3}}}, {hidden(3), hidden(3)},
                                Encoding::uniform8))),
      input_of({packet(1, ExpertForward{uid}, {hidden(1), index})}),
      input_of({packet(1, ExpertBackward{{uid}}, {hidden(1), index, hidden(1)})}),
      input_of(
          {packet(1, InfoRequest{}), packet(2, ListExperts{}), packet(3, DialBack{{"::1", 7473}})}),
  };
}

Inputs seeds() {
  const Failure failure{Fault::busy, "no room"};
  const NodeInfo info{test::node_record(1, 8, {2, 6}),
                      12s,
                      {DType::f32, {-1, 2}},
                      1,
                      2,
                      3,
                      4,
                      5,
                      6,
                      7,
                      {{"name", "digest"}},
                      schema(),
                      8,
                      "it fell",
                      "attic",
                      0.25F};
  Inputs inputs = requests();
  // Without an id, a node passes over a reply.
  for (const Body& reply : std::vector<Body>{
           failure, Result{}, info, StepDone{1, 2, 3, true, true, 4us, 5}, SessionEnded{1, failure},
           AdapterGaps{{1, 2}}, ExpertList{{{{"ffn", {1, 2}}, 3}}}}) {
    inputs.push_back(input_of({packet(0, reply)}));
  }
  for (const Encoding encoding :
       {Encoding::bfloat16, Encoding::meanstd16, Encoding::quantile8, Encoding::blockwise8}) {
    inputs.push_back(input_of({packet(0, Result{}, {test::hidden(2, 1)}, encoding)}));
  }
  return inputs;
}

}  // namespace

const Target wire{"wire", run, seeds};

}  // namespace floret::fuzz
