// The digests and derived keys are Python's: hashlib's BLAKE2b, and libsodium's key pairs.
#include <fcntl.h>

#include "runtime/adapter/adapter_folder.hpp"
#include "runtime/adapter/adapter_key.hpp"
#include "runtime/checkpoint/checked_file.hpp"
#include "runtime/discovery/expert_listings.hpp"
#include "runtime/discovery/membership.hpp"
#include "runtime/experts/expert_store.hpp"
#include "runtime/hub/model_cache.hpp"
#include "runtime/hub/waiting.hpp"
#include "runtime/node/saved_state.hpp"
#include "runtime/training/state_file.hpp"
#include "tests/golden/golden.hpp"
#include "tests/golden/later.hpp"
#include "tests/support/private_home.hpp"

namespace floret::test {
namespace {

namespace fs = std::filesystem;
using Floats = std::vector<float>;

std::vector<Address> two_peers() { return {{"node.test", 7470}, {"::1", 7473}}; }

TEST_CASE("a swarm key gives the same secret, and the same keys from it") {
  const SwarmKey key = SwarmKey::load(
      golden("0.1.0/keys/test-swarm.key", [](const auto& file) { test_swarm().save(file); }));
  CHECK(key.secret() == counting_key(0));
  CHECK(to_hex(key.member_keys().public_key) ==
        "8c522f74e9fd9c75531b88ef1e7c1c68c9620453302563e960cb92bee26c0f17");
}

TEST_CASE("any other file gives the same secret, be it text or not") {
  const auto secret_in = [](const char* name) {
    return to_hex(SwarmKey::load(golden(name)).secret());
  };
  CHECK(secret_in("0.1.0/keys/test-words.key") ==
        "462d6f75be447e1260cfc6a74f67a0f82293ce5532f4dc0cac85dedca2c9a3a3");
  CHECK(secret_in("0.1.0/keys/test-bytes.key") ==
        "31fb6e2db8d5059b48242e736826047d776fd68a6bcdc9110512b45f0a15d93d");
}

TEST_CASE("an identity gives the same id, and the same keys from it") {
  const Identity identity = Identity::load_or_create(golden("0.1.0/keys/test-identity.key"));
  CHECK(to_hex(identity.id()) ==
        "29acbae141bccaf0b22e1a94d34d0bc7361e526d0bfe12c89794bc9322966dd7");
  CHECK(to_hex(curve_key_of(identity.id()).value_or(Key{})) ==
        "5730800ab340fcb18ce5111eda9d705f91388b41e4544cbd103ba5942db2233e");
  CHECK(to_hex(identity.secret_for("floret cache salt")) ==
        "8395fea3a8e71ae5edd010ea2d99a82a6a893cf2253949ffc81143e1d8dec136");
}

TEST_CASE("an invitation and the saved peers give their addresses") {
  const Invitation today{two_peers(), counting_key(0)};
  const auto read =
      Invitation::parse(golden_bytes("0.1.0/keys/test-invitation.txt", to_string(today)));
  CHECK(read.addresses == two_peers());
  CHECK(read.secret == counting_key(0));
  CHECK(load_peers(golden("0.1.0/peers",
                          [](const auto& file) { save_peers(file, two_peers()); })) == two_peers());
}

TEST_CASE("a node's folder gives its identity, starts, peers and blocks") {
  const GoldenCopy folder("0.1.0/node", [](const fs::path& made) {
    write_file(made / "identity.key", read_file(golden("0.1.0/keys/test-identity.key")));
    SavedState state(made);
    state.remember_peers(two_peers());
    state.remember_blocks("digest", {3, 9});
  });
  const SavedState state(folder.path());
  CHECK(state.identity().id() == test_identity().id());
  CHECK(state.starts() == 2);
  CHECK(state.first_sequence() > 8'589'934'591);  // The first run's last.
  CHECK(state.peers() == two_peers());
  CHECK(state.last_blocks("digest") == BlockRange{3, 9});
}

TEST_CASE("keys, invitations, peers and states of a later format are refused as such") {
  const GoldenCopy keys("0.1.0/keys");
  check_later(keys.path() / "test-swarm.key", "key-1 ", "key-23 ", SwarmKey::load);
  check_later(keys.path() / "test-swarm.key", "key-1 ", "key-23 ", SwarmKey::load_or_create);
  check_later(keys.path() / "test-identity.key", "y-1 ", "y-23 ", Identity::load_or_create);
  check_later(keys.path() / "test-invitation.txt", "floret1:", "floret23:",
              [](const fs::path& file) { Membership::resolve({read_file(file)}, std::nullopt); });
  const GoldenCopy peers("0.1.0/peers");
  check_later(peers.path() / "peers", "peers-1", "peers-23", load_peers);
  const GoldenCopy node("0.1.0/node");
  check_later(node.path() / "state.json", R"("version": 1)", R"("version": 23)",
              [&](const fs::path&) { return SavedState(node.path()); });
}

Checkpoint golden_model() { return Checkpoint(Repository::open(golden("0.1.0/model"))); }

TEST_CASE("a model, and a node's set of experts, have the same digests") {
  CHECK(golden_model().digest() == "9af983fdaab2801b44f96db1fc352695");
  CHECK(edition_of({{"ffn", {3, 17}}, {"ffn", {10, 0}}}) == 0x7F6038CA1585AA6FU);
}

ModelLayers one_block() { return {2, {{{"model.layers.0.q_proj", 2, 3}}}}; }

Adapter lora(float first = 1) {
  const AdapterLayout layout{0, 2, {{"model.layers.0.q_proj", 2, 3, 1, 1.5}}};
  return {AdapterPart({0, 2}), {{layout, tensor_of({5}, {first, 2, 3, 4, 5})}}};
}

AdapterPart prompt_of(const Floats& values) { return {{2, 2}, tensor_of({4}, values)}; }

/// Checks that it has the layouts and values that it was saved with.
AdapterFolder golden_adapter(const std::string& name, const Adapter& saved) {
  const auto save = [&](const fs::path& made) {
    save_adapter(made, saved, one_block(), "org/model");
  };
  AdapterFolder folder(golden(name, save), one_block(), golden_model());
  CHECK(folder.ends().layout() == saved.ends.layout());
  CHECK(folder.block(0).layout() == saved.blocks[0].layout());
  CHECK(std::ranges::equal(folder.read().values(), saved.values(), {}, values_of, values_of));
  return folder;
}

TEST_CASE("each kind of adapter has the same values, keys and digest") {
  const AdapterFolder low = golden_adapter("0.1.0/adapters/lora", lora());
  CHECK(to_hex(key_of(3, low.block(0))) ==
        "7686b535b19647b5364d274f1c34b47cb388a526c8982090e417f672c3f41895");
  CHECK(low.digest() == "9aac7ab7627df78672364e0ee165cf6d80331703fbecea4c8eec8860d5959f44");

  const AdapterPart ends = prompt_of({1, 2, 3, 4});
  CHECK(golden_adapter("0.1.0/adapters/prompt", {ends, {AdapterPart({0, 2})}}).digest() ==
        "db8945eb65adaa10fb47485511b881d0ccf0293437a07525a1d9ce1ef4c592a2");
  CHECK(golden_adapter("0.1.0/adapters/deep-prompt", {ends, {prompt_of({5, 6, 7, 8})}}).digest() ==
        "29a83431f349024a669425ae22a9869c227688b5304680f7bacd421016b3cf7c");
}

TEST_CASE("deep prompts of a later format are refused as such") {
  const GoldenCopy folder("0.1.0/adapters/deep-prompt");
  check_later(
      folder.path() / "adapter_config.json", R"(version": 1)", R"(version": 23)",
      [&](const fs::path&) { return AdapterFolder(folder.path(), one_block(), golden_model()); });
}

RunIdentity run() { return {"digest", "data", {{"--method", "lora"}}, 10}; }

fs::path golden_training_state() {
  return golden("0.1.0/training/state.safetensors", [](const fs::path& file) {
    write_state(file, {lora(1), lora(10), lora(100), 7}, run());
  });
}

TEST_CASE("a training checkpoint gives its values, moments and step") {
  const TrainingState state = read_state(golden_training_state(), lora(0), run());
  CHECK(state.step == 7);
  CHECK(values_of(state.adapter.blocks.at(0).values()) == Floats{1, 2, 3, 4, 5});
  CHECK(values_of(state.first_moment.blocks.at(0).values()) == Floats{10, 2, 3, 4, 5});
  CHECK(values_of(state.second_moment.blocks.at(0).values()) == Floats{100, 2, 3, 4, 5});
}

/// With a type of tensor and a checksum that this release does not know.
void write_later_checkpoint(const fs::path& file) {
  const std::string header = R"({"__metadata__": {"version": "23", "checksum": "another"},
                                 "w": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [0, 2]}})";
  write_file(file, static_cast<char>(header.size()) + std::string(7, 0) + header + "ab");
}

TEST_CASE_FIXTURE(TemporaryFolder, "a training checkpoint of a later format is refused as such") {
  write_later_checkpoint(path() / "later");
  check_refused_as_later([&] { read_state(path() / "later", lora(), run()); });
}

struct Experts {
  static void save_two(const fs::path& made) {
    ExpertStore first(made);
    first.save({"ffn", {3, 17}}, {40, {{"weight", tensor_of({2}, {1, 2})}}});
    first.save({"ffn", {3, 17}}, {41, {{"weight", tensor_of({2}, {3, 4})}}});
  }

  ExpertState load() { return store.load({"ffn", {3, 17}}).value_or(ExpertState{}); }

  GoldenCopy folder{"0.1.0/experts/store", save_two};
  fs::path newest = folder.path() / "ffn.3.17/00000002.safetensors";
  ExpertStore store{folder.path()};
};

TEST_CASE_FIXTURE(Experts, "an expert's folder gives its newest checkpoint") {
  CHECK(store.uids() == std::set<ExpertUid>{{"ffn", {3, 17}}});
  CHECK(load().updates == 41);
  CHECK(values_of(load().tensors.at("weight")) == Floats{3, 4});
}

TEST_CASE_FIXTURE(Experts, "a flipped bit in an expert's version is damage, not a later format") {
  const std::string whole = read_file(newest);
  const std::string_view before = R"("version":")";
  for (unsigned bit = 0; bit < 8; ++bit) {
    std::string flipped = whole;
    char& digit = flipped.at(whole.find(before) + before.size());
    digit = static_cast<char>(digit ^ (1U << bit));
    write_file(newest, flipped);
    CHECK(load().updates == 40);
  }
}

TEST_CASE_FIXTURE(Experts, "an expert's later checkpoint is not set aside for an unknown type") {
  write_later_checkpoint(newest);
  check_refused_as_later([&] { load(); });
  CHECK(exists(newest));
}

TEST_CASE_FIXTURE(TemporaryFolder, "only a model that is cut short is to be downloaded again") {
  const GoldenCopy model("0.1.0/model");
  const fs::path weights = model.path() / "model.safetensors";
  resize_file(weights, file_size(weights) - 1);
  check_fails(Fault::mistake, "; download it again",
              [&] { return Checkpoint(Repository::open(model.path())); });

  const fs::path own = path() / "a; b.safetensors";
  write_file(own, "cut");
  CHECK_THROWS_WITH(CheckedFile::read(own, 1),
                    (own.string() + " is truncated: its 3 bytes end within the header").c_str());
}

TEST_CASE("the cache of downloads gives its revisions, its parts of files and its absent files") {
  const std::string commit(40, 'c');
  const GoldenCopy home("0.1.0/downloads", [&](const fs::path& made) {
    const Variable there("FLORET_HOME", made);
    const ModelCache cache("org/model", made / "none");
    const PartialFile file = cache.partial(commit, "weights");
    file.create(10);
    PartialFile::Writer writer(file, 2);
    writer.append("abc");
    writer.commit();
    cache.set_commit_of("main", commit);
    cache.set_absent(commit, "vocab.json");
  });
  const Variable here("FLORET_HOME", home.path());
  const ModelCache cache("org/model", home.path() / "none");
  CHECK(cache.commit_of("main") == commit);
  CHECK(cache.known_absent(commit, "vocab.json"));
  const PartialFile file = cache.partial(commit, "weights");
  const auto record = file.record().value_or(PartialFile::Record{});
  CHECK(record.size == 10);
  CHECK(record.held.size() == 3);
  CHECK(record.held.size_within({2, 5}) == 3);
  CHECK(read_file(file.path()).substr(2, 3) == "abc");
}

TEST_CASE("a cache's log of uses gives when each stretch was last used") {
  const std::string commit(40, 'c');
  const auto log_in = [&](const fs::path& home) {
    const Variable there("FLORET_HOME", home);
    return ModelCache("org/model", home / "none").partial(commit, "weights").uses();
  };
  constexpr std::uint64_t stretch = 256U << 10U;
  const GoldenCopy home("0.1.0/uses", [&](const fs::path& made) {
    RangeSet used;
    used.add({stretch + 2, stretch + 5});
    const DiskHold hold = log_in(made).hold(used);
  });
  const std::vector<UseLog::Idle> idle = log_in(home.path()).idle(2 * stretch);
  REQUIRE(idle.size() == 2);
  CHECK(idle[0].since == 0);
  CHECK(idle[1].range.begin == stretch);
  CHECK(idle[1].since == 1'798'552'479'989'440'725);
}

TEST_CASE_FIXTURE(TemporaryFolder,
                  "an earlier release's locks on that log still hold and promise") {
  write_file(path() / "uses", "");
  const Descriptor earlier(::open((path() / "uses").c_str(), O_RDONLY | O_CLOEXEC));
  constexpr std::uint64_t promises = 1ULL << 61U;
  for (const ByteRange range : {ByteRange{2, 5}, ByteRange{promises + 7, promises + 9}}) {
    struct flock request = lock_on(range, F_RDLCK);
    REQUIRE(::fcntl(earlier.get(), F_OFD_SETLK, &request) == 0);
  }
  const UseLog log(path() / "uses");
  CHECK(!log.seize({4, 5}));
  CHECK(log.seize({5, 9}));
  CHECK(log.promised().size_within({7, 9}) == 2);
}

}  // namespace
}  // namespace floret::test
