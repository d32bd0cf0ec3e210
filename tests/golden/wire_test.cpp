// test_schemas.py reads the same files with flatc.
#include <array>
#include <cmath>
#include <future>

#include <netinet/in.h>
#include <sys/socket.h>

#include "runtime/discovery/directory.hpp"
#include "runtime/discovery/expert_listings.hpp"
#include "runtime/wire/chunking.hpp"
#include "runtime/wire/credential.hpp"
#include "tests/golden/golden.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;

NodeRecord record_of_first_release(NodeState state = NodeState::online) {
  return {.endpoint = {{"node.test", 7470}, test_identity().id()},
          .sequence = 4'294'967'298,
          .state = state,
          .version = "0.1.0",
          .model = ModelCard{"digest", "org/model", "commit", 30, 576, 8192},
          .blocks = {3, 9},
          .arithmetic = {"int8", "f16", "cpu", "tuned-avx2", "none"},
          .blocks_per_second = 12.5,
          .capacity = 6,
          .pinned = true,
          .target = {10, 16},
          .experts = 2,
          .experts_edition = 99};
}

NodeInfo info_of_first_release() {
  return {.record = record_of_first_release(NodeState::leaving),
          .record_lasts = 12s,
          .hidden = {DType::f32, {-1, 576}},
          .max_batch_size = 2048,
          .cache_size = 1001,
          .cache_free = 1002,
          .page_bytes = 1003,
          .sessions = 4,
          .cache_used = 1005,
          .reused_tokens = 1006,
          .adapters = {{"tuned", "ab12"}},
          .expert_schema = ExpertSchema{"ffn", {{DType::f32, {-1, 4}}}, {{DType::f32, {-1, 5}}}},
          .queued = 7,
          .last_error = "a move failed",
          .name = "ws1",
          .progress = 0.75};
}

std::vector<std::pair<std::string, Body>> bodies() {
  const AdapterChoice preloaded{.preloaded = "ab12"};
  const AdapterChoice own{.keys = {counting_key(64)}};
  return {
      {"0.1.0/wire/failure", Failure{Fault::internal, "it broke"}},
      {"0.1.0/wire/failure-mistake", Failure{Fault::mistake, "it is wrong"}},
      {"0.1.0/wire/failure-busy", Failure{Fault::busy, "it is full"}},
      {"0.1.0/wire/result", Result{}},
      {"0.1.0/wire/info-request", InfoRequest{}},
      {"0.1.0/wire/node-info", info_of_first_release()},
      {"0.1.0/wire/forward", Forward{"digest", {3, 9}, {2, 5}, preloaded, true}},
      {"0.1.0/wire/backward", Backward{{"digest", {3, 4}, {2, 5}, own}}},
      {"0.1.0/wire/cancel", Cancel{6}},
      {"0.1.0/wire/open", Open{11, "digest", {3, 9}, 2, 128, 1500ms, counting_key(96), preloaded}},
      {"0.1.0/wire/step", Step{counting_key(128),
                               11,
                               12,
                               13,
                               {{1, 20, 3}},
                               {1, 0},
                               14,
                               {{{{"::1", 7473}, counting_key(160)}, 15}}}},
      {"0.1.0/wire/step-done", StepDone{11, 12, 13, true, false, 1400us, 32}},
      {"0.1.0/wire/step-done-leaving", StepDone{11, 12, 13, false, true}},
      {"0.1.0/wire/keep-alive", KeepAlive{{11, UINT64_MAX}}},
      {"0.1.0/wire/close", Close{11}},
      {"0.1.0/wire/session-ended", SessionEnded{11, {Fault::gone, "it timed out"}}},
      {"0.1.0/wire/chunk", Chunk{}},
      {"0.1.0/wire/ping", Ping{}},
      {"0.1.0/wire/pong", Pong{}},
      {"0.1.0/wire/dial-back", DialBack{{"node.test", 7470}}},
      {"0.1.0/wire/put-adapter", PutAdapter{"digest", 3, {1, 2, {{"q_proj", 4, 5, 6, 0.5}}}, 21}},
      {"0.1.0/wire/find-adapter", FindAdapter{{3, 4}, own}},
      {"0.1.0/wire/adapter-gaps", AdapterGaps{{3, 8}}},
      {"0.1.0/wire/list-experts", ListExperts{}},
      {"0.1.0/wire/expert-list", ExpertList{{{{"ffn", {3, 17}}, 40}, {{"ffn", {4, 0}}, 41}}}},
      {"0.1.0/wire/expert-forward", ExpertForward{{"ffn", {3, 17}}}},
      {"0.1.0/wire/expert-backward", ExpertBackward{{{"ffn", {4, 0}}}}},
  };
}

// Bodies have no ==, but they differ where their encodings do.
bool same(const Body& a, const Body& b) {
  return encode_envelope({0, a}) == encode_envelope({0, b});
}

/// NAME.bin is the envelope, and NAME.N each tensor's frame.
Message golden_message(const std::string& name, const Message& today) {
  Packet packet = Parcel(today).frames;
  for (std::size_t i = 0; i < packet.size(); ++i) {
    packet[i] = golden_bytes(name + "." + (i == 0 ? "bin" : std::to_string(i)), packet[i]);
  }
  return Assembler().add(packet).value_or(Message{});
}

TEST_CASE("every kind of message reads as it was written") {
  for (const auto& sample : bodies()) {
    CAPTURE(sample.first);
    const Envelope read =
        decode_envelope(golden_bytes(sample.first + ".bin", encode_envelope({7, sample.second})));
    CHECK(read.id == 7);
    CHECK(same(read.body, sample.second));
  }
}

TEST_CASE("every encoding decodes to what the protocol's formulas give") {
  using enum Encoding;
  const std::vector<float> row{-3, -1, 0, 0.25, 0.5, 2, 7, 100};
  const std::map<Encoding, std::vector<float>> expected{
      {none, row},
      {float16, row},
      {bfloat16, row},
      {meanstd16, {-2.99604, -1.00334, 0.00105, 0.25013, 0.49922, 2.00178, 6.9996, 99.99759}},
      {uniform8, {-3, -0.98039, -0.17255, 0.23137, 0.63529, 1.84706, 7.09804, 100}},
      {quantile8, {-3, -1, 0.02941, 0.25, 0.5, 2.02941, 7, 100}},
      {blockwise8, {-3.00081, -1.0478, 0, 0.2232, 0.5022, 2.0088, 7.16721, 100}}};
  for (const auto& sample : expected) {
    const std::string name = fmt::format("0.1.0/wire/encoding-{}", name_of(sample.first));
    CAPTURE(name);
    const Message read =
        golden_message(name, {7, Result{}, {tensor_of({1, 8}, row)}, sample.first});
    REQUIRE(read.tensors.at(0).shape() == Shape{1, 8});
    for (std::size_t i = 0; i < row.size(); ++i) {
      CHECK(std::abs(read.tensors[0].floats()[i] - sample.second[i]) < 1e-4);
    }
  }
}

TEST_CASE("tensors of every other type arrive as they were") {
  Message today{7, Result{}};
  for (const DType dtype : {DType::f16, DType::bf16, DType::i64, DType::boolean}) {
    const Tensor& one = today.tensors.emplace_back(dtype, Shape{1});
    std::ranges::fill(one.bytes(), std::byte{1});
  }
  const Message read = golden_message("0.1.0/wire/types", today);
  CHECK(std::ranges::equal(read.tensors, today.tensors, [](const Tensor& a, const Tensor& b) {
    return a.dtype() == b.dtype() && a.shape() == b.shape() &&
           std::ranges::equal(a.bytes(), b.bytes());
  }));
}

TEST_CASE("a chunked message is put together") {
  const std::string chunk = read_file(golden("0.1.0/wire/chunk.bin"));
  const std::string today = encode_envelope({7, Result{}, {{DType::f32, {2}}}, true});
  Assembler assembler;
  CHECK_FALSE(assembler.add({golden_bytes("0.1.0/wire/chunked.bin", today)}));
  CHECK_FALSE(assembler.add({chunk, {"\0\0\x80\x3F\0", 5}}));
  const Message read = assembler.add({chunk, {"\0\0\xC0", 3}}).value_or(Message{});
  CHECK(values_of(read.tensors.at(0)) == std::vector<float>{1, -2});
}

TEST_CASE("a credential proves its caller") {
  const PeerId node = counting_key(160);
  const std::string credential =
      golden_bytes("0.1.0/wire/credential.bin", make_credential(test_identity(), node));
  CHECK(check_credential(credential, node) == test_identity().id());
}

struct LoneNode {
  Dht dht{test_swarm(), counting_key(1), Address::loopback(0)};
};

TEST_CASE_FIXTURE(LoneNode, "a node's record is found under its key") {
  const NodeRecord record = record_of_first_release();
  dht.put("floret/nodes",
          golden_bytes("0.1.0/dht/record.bin", sign_record(record, test_identity())), 1h, [] {});
  const std::vector<NodeRecord> found = read_records(dht);
  REQUIRE(found.size() == 1);
  CHECK(same(NodeInfo{found[0]}, NodeInfo{record}));
}

TEST_CASE_FIXTURE(LoneNode, "a listing of experts is found under each kind of prefix") {
  const NodeListing listing{counting_key(160), 99, {{"ffn"}, {3}, {17, 18}}};
  const std::string bytes = golden_bytes("0.1.0/dht/listing.bin", write_listing(listing));
  const std::map<std::string, UidPrefix> prefixes{{"floret/experts/.", {}},
                                                  {"floret/experts/ffn.", {"ffn"}},
                                                  {"floret/experts/ffn.3", {"ffn", {3}}}};
  for (const auto& [key, prefix] : prefixes) {
    dht.put(key, bytes, 1h, [] {});
    NodeListing found;
    const auto done = std::make_shared<std::promise<void>>();
    const auto keep = [&](NodeListing each) {
      found = std::move(each);
      return true;
    };
    search_listings(dht, prefix, keep, [done] { done->set_value(); });
    done->get_future().wait();
    CHECK(found.node == listing.node);
    CHECK(found.edition == 99);
    CHECK(found.listing == listing.listing);
  }
}

/// A UDP socket on loopback.
class Mailbox {
public:
  Mailbox() {
    const timeval patience{.tv_sec = 60};
    REQUIRE(::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0);
    REQUIRE(::bind(socket_.get(), own_.get(), own_.length) == 0);
    REQUIRE(::getsockname(socket_.get(), own_.get(), &own_.length) == 0);
  }

  Address address() const { return own_.numeric(); }

  void send(const Address& address, std::string_view bytes) const {
    const SocketAddress to = resolve(address).at(0);
    REQUIRE(::sendto(socket_.get(), bytes.data(), bytes.size(), 0, to.get(), to.length) > 0);
  }

  std::string receive() const {
    std::array<char, 2048> bytes{};
    const ssize_t size = ::recv(socket_.get(), bytes.data(), bytes.size(), 0);
    REQUIRE(size > 0);
    return {bytes.data(), static_cast<std::size_t>(size)};
  }

private:
  Descriptor socket_{::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  SocketAddress own_ = resolve(Address::loopback(0)).at(0);
};

// A client is not greeted back, so an answer shows that OpenDHT has understood it too.
TEST_CASE_FIXTURE(LoneNode, "a client's sealed greeting is answered") {
  const auto greeting = golden("0.1.0/dht/greeting.sealed", [](const auto& file) {
    const Mailbox listener;
    Dht client(test_swarm(), test_identity().id(), std::nullopt);
    client.meet(listener.address());
    write_file(file, listener.receive());
  });
  const Mailbox caller;
  caller.send(Address::loopback(dht.port()), read_file(greeting));
  CHECK(test_swarm().unseal(caller.receive()));
  CHECK_FALSE(dht.heard_since(Time{}));
}

}  // namespace
}  // namespace floret::test
