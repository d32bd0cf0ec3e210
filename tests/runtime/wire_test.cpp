#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "runtime/base/version.hpp"
#include "runtime/wire/chunking.hpp"
#include "runtime/wire/credential.hpp"
#include "tests/support/checks.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;
using test::check_fails;

constexpr std::int64_t floats_in_a_chunk = chunk_bytes / sizeof(float);

Identity identity(std::uint8_t seed) { return Identity(Key{seed}); }

NodeRecord sample_record() {
  return {.endpoint = {{"::1", 7471}, identity(1).id()},
          .sequence = 1ULL << 40U,
          .state = NodeState::leaving,
          .version = "1.2.3",
          .model = ModelCard{"digest", "org/name", "revision", 30, 576, 8192},
          .blocks = {3, 9},
          .arithmetic = {"bf16", "f16", "cpu", "tuned-avx2", "uniform8"},
          .blocks_per_second = 12.5F,
          .capacity = 6,
          .pinned = true,
          .target = {10, 16},
          .experts = 17,
          .experts_edition = 18};
}

void check_is_sample(const NodeRecord& record) {
  const auto fields_of = [](const NodeRecord& r) {
    const ModelCard m = r.model.value_or(ModelCard{});
    return std::tuple(r.endpoint, r.sequence, r.state, r.version, m.digest, m.name, m.revision,
                      m.num_blocks, m.hidden_size, m.context_length, r.blocks, r.arithmetic,
                      r.blocks_per_second, r.capacity, r.pinned, r.target, r.experts,
                      r.experts_edition);
  };
  CHECK((fields_of(record) == fields_of(sample_record())));
}

ExpertSchema sample_schema() {
  return {"custom",
          {{DType::i64, {-1, 3}}, {DType::boolean, {-1}}},
          {{DType::f32, {-1, 2}, Encoding::float16}}};
}

/// One of each kind, in Body's order, with no field at its default.
std::vector<Body> sample_bodies() {
  const Failure failure{Fault::busy, "no room"};
  const AdapterChoice choice{"preloaded", {Key{1}, Key{2}}};
  const Forward pass{"digest", {1, 4}, {5, 6}, choice, true};
  const ExpertUid uid{"ffn", {1, 2}};
  const Hop hop{{{"node.example", 7472}, Key{8}}, 9};
  return {failure,
          Result{},
          InfoRequest{},
          NodeInfo{sample_record(),
                   12s,
                   {DType::bf16, {-1, 576}},
                   1,
                   2,
                   3,
                   4,
                   5,
                   6,
                   7,
                   {{"name", "digest"}},
                   sample_schema(),
                   8,
                   "it fell",
                   "attic",
                   0.25F},
          pass,
          Backward{pass},
          Cancel{1},
          Open{1, "digest", {2, 3}, 4, 5, 6ms, Key{7}, choice},
          Step{Key{1}, 2, 3, 4, {{5, 6, 7}}, {1, 0}, 8, {hop}},
          StepDone{1, 2, 3, true, true, 4us, 5},
          KeepAlive{{1, UINT64_MAX}},
          Close{1},
          SessionEnded{1, failure},
          DialBack{{"192.0.2.1", 7473}},
          Chunk{},
          Ping{},
          Pong{},
          PutAdapter{"digest", 1, {2, 3, {{"layer", 4, 5, 6, 0.5F}}}, 7},
          FindAdapter{{1, 3}, choice},
          AdapterGaps{{1, 2}},
          ListExperts{},
          ExpertList{{{uid, 3}}},
          ExpertForward{uid},
          ExpertBackward{{uid}}};
}

template <class Kind>
Kind received() {
  const Body body = sample_bodies().at(Body(Kind{}).index());
  return std::get<Kind>(decode_envelope(encode_envelope({.body = body})).body);
}

Tensor counting(Shape shape) {
  Tensor tensor(DType::f32, std::move(shape));
  std::iota(tensor.floats().begin(), tensor.floats().end(), 1.0F);
  return tensor;
}

std::vector<Packet> drain(Outbox& outbox) {
  std::vector<Packet> packets;
  for (; !outbox.empty(); outbox.pop()) packets.push_back(outbox.front());
  return packets;
}

std::vector<Packet> packets_of(const Message& message) {
  Outbox outbox;
  REQUIRE(outbox.push(Parcel(message)));
  return drain(outbox);
}

std::vector<Message> assemble(Assembler& assembler, const std::vector<Packet>& packets) {
  std::vector<Message> messages;
  for (const Packet& packet : packets) {
    if (auto message = assembler.add(packet)) messages.push_back(std::move(*message));
  }
  return messages;
}

Message deliver(const Message& message, Assembler assembler = {}) {
  const auto messages = assemble(assembler, packets_of(message));
  REQUIRE(messages.size() == 1);
  return messages.front();
}

void check_arrives_intact(const std::vector<Tensor>& tensors, Assembler assembler = {}) {
  const Message message = deliver({7, Result{}, tensors}, std::move(assembler));
  CHECK(message.id == 7);
  CHECK(std::ranges::equal(message.tensors, tensors, [](const Tensor& got, const Tensor& sent) {
    return got.dtype() == sent.dtype() && got.shape() == sent.shape() &&
           std::ranges::equal(got.bytes(), sent.bytes());
  }));
}

/// The packets are refused, to that request, and the connection is as good as before.
void check_malformed(const std::vector<Packet>& packets, std::string_view naming,
                     RequestId request = 7) {
  Assembler assembler;
  check_fails(Fault::mistake, naming, [&] {
    try {
      assemble(assembler, packets);
    } catch (const Malformed& error) {
      CHECK(error.request() == request);
      throw;
    }
  });
  CHECK_FALSE(assembler.in_progress());
  check_arrives_intact({counting({floats_in_a_chunk + 1})}, std::move(assembler));
}

std::string naming_tensors(std::vector<TensorHeader> tensors, bool chunked = false) {
  return encode_envelope({7, Result{}, std::move(tensors), chunked});
}

/// A ping, with the only byte that has one value set to another.
std::string edited_ping(int from, int to) {
  std::string bytes = encode_envelope({7, Ping{}});
  REQUIRE(std::ranges::count(bytes, from) == 1);
  std::ranges::replace(bytes, static_cast<char>(from), static_cast<char>(to));
  return bytes;
}

std::string of_unknown_kind() {
  std::string ping = encode_envelope({7, Ping{}});
  const std::string pong = encode_envelope({7, Pong{}});
  *std::ranges::mismatch(ping, pong).in1 = 100;
  return ping;
}

std::vector<std::string> mutations(const std::string& bytes, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::string> mutants(500, bytes);
  for (std::string& mutant : mutants) {
    for (auto edits = 1 + random() % 3; edits > 0; --edits) {
      char& byte = mutant[random() % mutant.size()];
      byte = static_cast<char>(random());
    }
  }
  return mutants;
}

}  // namespace

TEST_CASE("every kind of message decodes to what encodes to the same bytes") {
  std::set<std::size_t> kinds;
  for (const Body& body : sample_bodies()) {
    const std::string bytes = encode_envelope({UINT64_MAX, body});
    const Envelope envelope = decode_envelope(bytes);
    CHECK(envelope.id == UINT64_MAX);
    CHECK(envelope.body.index() == body.index());
    CHECK(encode_envelope(envelope) == bytes);
    kinds.insert(body.index());
  }
  CHECK(kinds.size() == std::variant_size_v<Body>);
}

TEST_CASE("requests keep every field") {
  for (const Forward& pass : {received<Forward>(), Forward(received<Backward>())}) {
    CHECK((pass.model == "digest" && pass.blocks == BlockRange{1, 4}));
    CHECK((pass.lengths == std::vector{5, 6}));
  }
  const auto open = received<Open>();
  CHECK((open.session == 1 && open.model == "digest" && open.blocks == BlockRange{2, 3}));
  CHECK((open.rows == 4 && open.reserve == 5 && open.wait == 6ms && open.salt == Key{7}));
  const auto step = received<Step>();
  CHECK((step.owner == Key{1} && step.session == 2 && step.epoch == 3 && step.sequence == 4));
  CHECK((step.rows.at(0).row == 5 && step.rows[0].position == 6 && step.rows[0].count == 7));
  CHECK((step.reorder == std::vector{1, 0} && step.reorder_number == 8));
  CHECK((step.onward.at(0).node == Endpoint{{"node.example", 7472}, Key{8}}));
  CHECK(step.onward.at(0).session == 9);
  CHECK((received<KeepAlive>().sessions == std::vector<SessionId>{1, UINT64_MAX}));
  CHECK(received<Cancel>().request == 1);
  CHECK(received<Close>().session == 1);
  CHECK(to_string(received<DialBack>().address) == "192.0.2.1:7473");
}

TEST_CASE("messages about adapters keep every field") {
  const AdapterChoice choice{"preloaded", {Key{1}, Key{2}}};
  CHECK((received<Forward>().adapter == choice && received<Forward>().keep));
  CHECK((received<Backward>().adapter == choice && received<Open>().adapter == choice));
  CHECK((received<FindAdapter>().adapter == choice &&
         received<FindAdapter>().blocks == BlockRange{1, 3}));
  const auto put = received<PutAdapter>();
  CHECK((put.model == "digest" && put.block == 1 && put.lineage == 7));
  CHECK((put.layout == AdapterLayout{2, 3, {{"layer", 4, 5, 6, 0.5F}}}));
  CHECK((received<AdapterGaps>().blocks == std::vector{1, 2}));
  CHECK((received<NodeInfo>().adapters == std::vector<NamedAdapter>{{"name", "digest"}}));
}

TEST_CASE("messages about experts keep every field") {
  const ExpertUid uid{"ffn", {1, 2}};
  CHECK((received<ExpertForward>().uid == uid && received<ExpertBackward>().uid == uid));
  CHECK(received<ExpertList>().updates.at(uid) == 3);
  CHECK((received<NodeInfo>().expert_schema == sample_schema()));
}

TEST_CASE("a flat tensor is never rounded") {
  const Parcel parcel({1, Result{}, {counting({2, 64}), counting({128})}, Encoding::float16});
  CHECK(parcel.frames.at(1).size() == 128 * 2);
  CHECK(parcel.frames.at(2).size() == 128 * 4);
}

TEST_CASE("a node's last error is cut short and made printable") {
  auto info = received<NodeInfo>();
  info.last_error = "a\nb" + std::string(NodeInfo::longest_error, 'c');
  const Envelope envelope = decode_envelope(encode_envelope({1, info}));
  CHECK(std::get<NodeInfo>(envelope.body).last_error ==
        "a?b" + std::string(NodeInfo::longest_error - 3, 'c'));
}

TEST_CASE("so is its name") {
  auto info = received<NodeInfo>();
  info.name = "\x1b[2J\xFF" + std::string(100, 'c');
  const Envelope envelope = decode_envelope(encode_envelope({1, info}));
  CHECK(std::get<NodeInfo>(envelope.body).name == "?[2J?" + std::string(59, 'c'));
}

TEST_CASE("replies keep every field") {
  const auto info = received<NodeInfo>();
  check_is_sample(info.record);
  CHECK((info.hidden.dtype == DType::bf16 && info.hidden.shape == Shape{-1, 576}));
  CHECK((info.record_lasts == 12s && info.max_batch_size == 1 && info.cache_size == 2));
  CHECK((info.cache_free == 3 && info.page_bytes == 4 && info.sessions == 5));
  CHECK((info.cache_used == 6 && info.reused_tokens == 7 && info.queued == 8));
  CHECK((info.last_error == "it fell" && info.name == "attic" && info.progress == 0.25F));
  const auto done = received<StepDone>();
  CHECK((done.session == 1 && done.epoch == 2 && done.sequence == 3));
  CHECK((done.handed_on && done.leaving && done.took == 4us && done.reused == 5));
  CHECK(received<SessionEnded>().session == 1);
  for (const Failure& failure : {received<Failure>(), received<SessionEnded>().cause}) {
    CHECK((failure.fault == Fault::busy && failure.message == "no room"));
  }
}

TEST_CASE("a peer's failure arrives short, printable and of a known kind") {
  const Failure sent{std::bit_cast<Fault>(9), "\x1b[2J" + std::string(5000, 'x')};
  const auto failure = std::get<Failure>(deliver({1, sent}).body);
  CHECK(failure.fault == Fault::internal);
  CHECK(failure.message == "?[2J" + std::string(996, 'x'));
}

TEST_CASE("a record verifies only as its own node signed it") {
  const std::string bytes = sign_record(sample_record(), identity(1));
  check_is_sample(verify_record(bytes).value_or(NodeRecord{}));
  CHECK_FALSE(verify_record(sign_record(sample_record(), identity(2))));
  CHECK_FALSE(verify_record(""));
  CHECK_FALSE(verify_record(bytes.substr(0, bytes.size() / 2)));
  // An edit may fall on padding, but none may change what the record says.
  for (const std::string& mutant : mutations(bytes, 1)) {
    if (const auto record = verify_record(mutant)) check_is_sample(*record);
  }
}

TEST_CASE("a bootstrap peer's record needs no model") {
  const NodeRecord bare{.endpoint = sample_record().endpoint};
  CHECK_FALSE(verify_record(sign_record(bare, identity(1))).value_or(sample_record()).model);
}

TEST_CASE("a signed record with an impossible field is dropped") {
  const std::vector<void (*)(NodeRecord&)> edits{
      [](NodeRecord& r) { r.blocks = {-1, 3}; },
      [](NodeRecord& r) { r.blocks = {5, 4}; },
      [](NodeRecord& r) { r.blocks = {0, 31}; },
      [](NodeRecord& r) { r.target = {0, 31}; },
      [](NodeRecord& r) { r.capacity = -1; },
      [](NodeRecord& r) { r.capacity = 31; },
      [](NodeRecord& r) { r.blocks_per_second = -1; },
      [](NodeRecord& r) { r.blocks_per_second = std::nanf(""); },
      [](NodeRecord& r) { r.state = std::bit_cast<NodeState>(3); },
      [](NodeRecord& r) { r.endpoint.address.host = "no such/host"; },
      [](NodeRecord& r) { r.model.reset(); },
      [](NodeRecord& r) { r.model = {"d", "n", "r", max_model_depth + 1, 576, 8192}; },
      [](NodeRecord& r) { r.model = {"d", "n", "r", 30, 0, 8192}; },
      [](NodeRecord& r) { r.model = {"d", "n", "r", 30, 576, 0}; },
  };
  for (std::size_t i = 0; i < edits.size(); ++i) {
    NodeRecord record = sample_record();
    edits[i](record);
    CHECK_MESSAGE(!verify_record(sign_record(record, identity(1))), "edit ", i);
  }
}

TEST_CASE("a credential proves its caller to one node only") {
  const Identity caller = identity(1);
  const PeerId node = identity(2).id();
  const std::string credential = make_credential(caller, node);
  CHECK((check_credential(credential, node) == caller.id()));
  CHECK_FALSE(check_credential(credential, identity(3).id()));
  CHECK_FALSE(check_credential("", node));
  for (const std::string& mutant : mutations(credential, 2)) {
    CHECK((check_credential(mutant, node).value_or(caller.id()) == caller.id()));
  }
  // What ZeroMQ asks of a routing id.
  CHECK(credential != make_credential(caller, node));
  CHECK(credential.size() <= 255);
  CHECK(credential.front() != 0);
}

TEST_CASE("tensors arrive intact on either side of each chunk's end") {
  for (const std::int64_t size :
       {floats_in_a_chunk, floats_in_a_chunk + 1, 2 * floats_in_a_chunk}) {
    check_arrives_intact({counting({size})});
  }
  CHECK(packets_of({7, Result{}, {counting({floats_in_a_chunk})}}).size() == 1);
  CHECK(packets_of({7, Result{}, {counting({floats_in_a_chunk + 1})}}).size() == 3);
}

TEST_CASE("empty and tiny tensors arrive intact, alone and among chunked ones") {
  const Tensor empty = counting({0, 84});
  const Tensor large = counting({3, floats_in_a_chunk / 2});
  check_arrives_intact({empty});
  // These fit within a std::string itself, and so move with it.
  check_arrives_intact({counting({}), counting({2}), counting({3})});
  check_arrives_intact({empty, large, empty, empty, counting({1}), large, empty});
}

TEST_CASE("a message's encoding applies to its float32 tensors, and is not passed on") {
  const Tensor values = counting({600, 256});
  const Tensor halves(DType::f16, {2}, {std::shared_ptr<void>(), values.bytes().data()});
  const Message sent{7, Result{}, {values, halves}, Encoding::uniform8};
  CHECK(Parcel(sent).frames.at(1).size() == 600 * (8 + 256));
  const Message message = deliver(sent);
  CHECK(message.encoding == Encoding::none);
  // 256 evenly spaced values are just what that encoding can hold.
  CHECK(std::ranges::equal(message.tensors.at(0).floats(), values.floats()));
  CHECK(std::ranges::equal(message.tensors.at(1).bytes(), halves.bytes()));
}

TEST_CASE("a small parcel passes large ones, which keep their order") {
  Outbox outbox;
  Assembler assembler;
  for (const RequestId id : {1, 2}) {
    outbox.push(Parcel({id, Result{}, {counting({3 * floats_in_a_chunk})}}));
  }
  for (int sent = 0; sent < 2; ++sent, outbox.pop()) CHECK_FALSE(assembler.add(outbox.front()));
  const Packet turned_away = outbox.front();
  outbox.push(Parcel({3, Ping{}}));
  CHECK((outbox.front() == turned_away));
  std::vector<RequestId> order;
  for (const Message& message : assemble(assembler, drain(outbox))) order.push_back(message.id);
  CHECK((order == std::vector<RequestId>{3, 1, 2}));
}

TEST_CASE("an outbox bounds its parcels and its bytes, and has room again once read") {
  Outbox outbox;
  const Parcel ping({1, Ping{}});
  int taken = 0;
  while (taken < 10'000 && outbox.push(ping)) ++taken;
  CHECK(taken == 4096);
  drain(outbox);
  outbox.push(Parcel({2, Result{}, {counting({2 * floats_in_a_chunk})}}));
  drain(outbox);

  Parcel huge = ping;
  huge.size = max_message_bytes;
  CHECK(outbox.push(huge));
  CHECK(outbox.push(huge));
  CHECK_FALSE(outbox.push(ping));
}

TEST_CASE("a message past the limit is refused before it is read or sent") {
  constexpr std::int64_t most = max_message_bytes / sizeof(float);
  const std::vector<std::vector<TensorHeader>> too_large{
      {{DType::f32, {most + 1}}},
      {{DType::f32, {most}}, {DType::f16, {1}}},
      {{DType::f32, {most + 1}, Encoding::uniform8}},      // Once decoded.
      {{DType::f32, {most / 4, 1}, Encoding::quantile8}},  // As encoded.
      {{DType::f32, {1LL << 50, 0}}},
      {{DType::f32, {0, 1LL << 50}}},
  };
  for (const bool chunked : {false, true}) {
    for (const auto& tensors : too_large) {
      check_malformed({{naming_tensors(tensors, chunked)}}, "limit");
    }
    for (const Shape& shape : {Shape{-1}, Shape{0, INT64_MAX, INT64_MAX}, Shape{1LL << 62}}) {
      check_malformed({{naming_tensors({{DType::f32, shape}}, chunked)}}, "shape");
    }
  }
  const Tensor unbacked(DType::f32, {most + 1}, nullptr);
  check_fails(Fault::mistake, "limit", [&] { return Parcel({1, Result{}, {unbacked}}); });
  const Step far{.onward = std::vector(4000, Hop{{{std::string(250, 'a'), 1}}})};
  check_fails(Fault::mistake, "envelope", [&] { return Parcel({0, far}); });
}

TEST_CASE("an envelope that is foreign or out of range is refused") {
  check_malformed({{}}, "empty", 0);
  check_malformed({{"short"}}, "malformed", 0);
  check_malformed({{edited_ping(protocol_version, protocol_version + 1)}}, "upgrade");
  check_malformed({{of_unknown_kind()}}, "kind 100");
  check_malformed({{encode_envelope({7, Forward{"digest", {3, 2}}})}}, "3:2");
  check_malformed({{encode_envelope({7, NodeInfo{sample_record()}})}}, "impossible");
  check_malformed({{naming_tensors({{std::bit_cast<DType>(5)}})}}, "type 5");
  check_malformed({{naming_tensors({{.encoding = std::bit_cast<Encoding>(7)}})}}, "encoding 7");
  check_malformed({{naming_tensors({{DType::f16, {1}, Encoding::float16}}), "12"}}, "f32");
  check_malformed({{naming_tensors({{DType::f32, Shape(9, 1)}}), "1234"}}, "dimensions");
  check_malformed({{naming_tensors(std::vector<TensorHeader>(17))}}, "16 tensors");
}

TEST_CASE("frames and chunks must match their headers") {
  const std::string whole = naming_tensors({{DType::f32, {1}}});
  check_malformed({{whole}}, "holds 0");
  check_malformed({{whole, "1234", "1234"}}, "holds 2");
  check_malformed({{whole, "123"}}, "3 bytes");

  const std::string chunked = naming_tensors({{DType::f32, {1}}}, true);
  const std::string chunk = encode_envelope({.body = Chunk{}});
  check_malformed({{chunked}, {chunk, "12"}, {chunk, "345"}}, "within one tensor");
  check_malformed({{chunked}, {chunk}}, "one frame");
  check_malformed({{chunked, "1234"}}, "in chunks");
  check_malformed({{naming_tensors({{DType::f32, {0}}}, true)}}, "needs bytes");

  Assembler assembler;
  CHECK(assemble(assembler, {{chunk, "of a refused message"}, {chunked}, {chunk, "12"}}).empty());
  CHECK(assembler.in_progress());
  check_arrives_intact({counting({floats_in_a_chunk + 1})}, std::move(assembler));
}

TEST_CASE("truncated and mutated packets are read or refused as Malformed, and nothing else") {
  Assembler assembler;
  int refused = 0;
  for (const Body& body : sample_bodies()) {
    Packet packet = Parcel({7, body, {counting({2, 3})}, Encoding::blockwise8}).frames;
    std::vector<std::string> envelopes = mutations(packet[0], body.index());
    for (std::size_t size = 0; size < packet[0].size(); ++size) {
      envelopes.push_back(packet[0].substr(0, size));
    }
    for (const std::string& envelope : envelopes) {
      packet[0] = envelope;
      try {
        assembler.add(packet);
      } catch (const Malformed&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 0);
  check_arrives_intact({counting({floats_in_a_chunk + 1})}, std::move(assembler));
}

}  // namespace floret
