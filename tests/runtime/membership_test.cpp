#include "runtime/discovery/membership.hpp"

#include <array>
#include <latch>
#include <thread>

#include "runtime/base/files.hpp"
#include "runtime/discovery/revision.hpp"
#include "tests/support/private_home.hpp"

namespace floret::test {
namespace {

namespace fs = std::filesystem;

// The secret and public key of RFC 8032's first Ed25519 vector.
const std::string hex = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
const std::string public_hex = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
const std::string invitation = "floret1://a.test:7470,[::1]:1/" + hex;
const std::vector<Address> invited{{"a.test", 7470}, {"::1", 1}};

TEST_CASE("an address is a name, IPv4 or bracketed IPv6, with a port") {
  for (const char* text : {"my-box.test:7470", "192.0.2.1:0", "[::1]:65535", "[fe80::1%eth0]:1"}) {
    CHECK(to_string(Address::parse(text)) == text);
  }
  CHECK(Address::parse("[2001:DB8:0::1]:1") == Address{"2001:db8::1", 1});
  for (const char* text : {"", "host", ":1", "h:", "h:65536", "h:-1", "::1:1", "[]:1", "a b:1",
                           "http://h:1", "h:1/"}) {
    check_fails(Fault::mistake, text, [&] { Address::parse(text); });
  }
}

TEST_CASE("loopback is told by the address, not by how a name begins") {
  for (const char* text : {"127.0.0.2:1", "localhost:1", "[0::1]:1"}) {
    CHECK(Address::parse(text).is_loopback());
  }
  CHECK_FALSE(Address::parse("127.example.test:1").is_loopback());
  CHECK(resolve(Address::loopback(9)).at(0).numeric() == Address::loopback(9));
}

TEST_CASE_FIXTURE(TemporaryFolder, "all who race to make a key get the same one, for their eyes") {
  const fs::path file = path() / "new/swarm.key";
  std::array<Key, 8> keys{};
  std::latch start(keys.size());
  std::vector<std::jthread> racers;
  racers.reserve(keys.size());
  for (Key& key : keys) {
    racers.emplace_back([&] {
      start.arrive_and_wait();
      key = SwarmKey::load_or_create(file).secret();
    });
  }
  racers.clear();
  CHECK(std::ranges::count(keys, SwarmKey::load(file).secret()) == keys.size());
  CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::distance(fs::directory_iterator(file.parent_path()), {}) == 1);
}

TEST_CASE_FIXTURE(TemporaryFolder, "key files of version 1 keep their meaning") {
  const fs::path file = path() / "key";
  write_file(file, "\xEF\xBB\xBF" + ("floret-swarm-key-1 " + hex) + "\r\n");
  CHECK(to_hex(SwarmKey::load(file).secret()) == hex);
  write_file(file, "floret-identity-1 " + hex + "\n");
  CHECK(to_hex(Identity::load_or_create(file).id()) == public_hex);
  // Python's hashlib.blake2b of the phrase, with 32 zero bytes as the key.
  write_file(file, "correct horse battery staple\n");
  CHECK(to_hex(SwarmKey::load(file).secret()) ==
        "546c9696ef49eec6ead895df08d8c1e397074fbdeed76c898b6c66166a5fef0c");
}

TEST_CASE_FIXTURE(TemporaryFolder, "a file that is no swarm key is refused, and left as it is") {
  const auto check = [&](const std::string& content, const char* naming) {
    write_file(path() / "key", content);
    check_fails(Fault::mistake, naming, [&] { SwarmKey::load_or_create(path() / "key"); });
    CHECK(read_file(path() / "key") == content);
  };
  check("", "too short");
  check("floret-swarm-key-1 " + hex.substr(1), "damaged");
  check("floret-swarm-key-1 x" + hex.substr(1), "damaged");
  check("floret-identity-1 " + hex, "not this kind");
  check(invitation, "floret join");
}

TEST_CASE("a sealed datagram opens only whole, and only with the swarm's key") {
  const SwarmKey key(Key{1});
  std::string sealed = key.seal("a datagram");
  CHECK(key.unseal(sealed) == "a datagram");
  CHECK(sealed.find("datagram") == std::string::npos);
  CHECK(sealed != key.seal("a datagram"));
  CHECK_FALSE(SwarmKey(Key{2}).unseal(sealed));
  for (std::size_t at = 0; at < sealed.size(); ++at) {
    CHECK_FALSE(key.unseal(sealed.substr(0, at)));
    ++sealed[at];
    CHECK_FALSE(key.unseal(sealed));
    --sealed[at];
  }
}

TEST_CASE("a signature holds for one signer, purpose and message") {
  const Identity signer(Key{1});
  const std::string signature = signer.sign("record", "text");
  CHECK(verify(signer.id(), "record", "text", signature));
  CHECK_FALSE(verify(Identity(Key{2}).id(), "record", "text", signature));
  CHECK_FALSE(verify(signer.id(), "login", "text", signature));
  CHECK_FALSE(verify(signer.id(), "record", "test", signature));
  CHECK_FALSE(verify(signer.id(), "record", "text", ""));
}

TEST_CASE("an invitation of version 1 reads back as it was written") {
  const Invitation read = Invitation::parse("  " + invitation + "\r\n");
  CHECK(read.addresses == invited);
  CHECK(to_string(read) == invitation);
}

TEST_CASE_FIXTURE(PrivateHome, "a damaged invitation is refused without showing its secret") {
  const std::string without_start = invitation.substr(1);
  const std::string without_end = invitation.substr(0, invitation.size() - 1);
  for (const std::string& text : {without_start, without_end, "floret1:///" + hex}) {
    CHECK_THROWS_WITH_AS(Membership::resolve({text}, {}), doctest::Contains("invitation"), Error);
    try {
      Invitation::parse(text);
    } catch (const Error& error) {
      CHECK(std::string(error.what()).find(hex.substr(0, 8)) == std::string::npos);
    }
  }
}

TEST_CASE_FIXTURE(PrivateHome, "the key is the file's, else an invitation's, else the saved one") {
  const Key saved = Membership::resolve({}, {}).key.secret();
  CHECK(Membership::resolve({"b.test:1"}, {}).key.secret() == saved);
  CHECK(to_hex(Membership::resolve({invitation}, {}).key.secret()) == hex);
  SwarmKey(Key{7}).save(path() / "mine");
  CHECK(Membership::resolve({invitation}, path() / "mine").key.secret() == Key{7});
  check_fails(Fault::mistake, "different swarms", [&] {
    Membership::resolve({invitation, to_string(Invitation{invited, Key{7}})}, {});
  });
}

TEST_CASE_FIXTURE(PrivateHome, "peers are the flags', else FLORET_JOIN's, else the saved ones") {
  accept(Invitation::parse(invitation));
  CHECK(Membership::resolve({}, {}).peers == invited);
  CHECK_FALSE(Membership::resolve({}, {}).peers_were_named);
  const Variable named("FLORET_JOIN", "b.test:1,c.test:2 " + invitation);
  CHECK(Membership::resolve({}, {}).peers.size() == 4);
  CHECK(Membership::resolve({"d.test:1"}, {}).peers == std::vector<Address>{{"d.test", 1}});
}

TEST_CASE_FIXTURE(PrivateHome, "accepting an invitation saves it, and keeps every older key") {
  CHECK_FALSE(accept({invited, Key{1}}));
  CHECK_FALSE(accept({invited, Key{1}}));
  CHECK(accept({invited, Key{2}}) == path() / "swarm.key.old1");
  CHECK(accept(Invitation::parse(invitation)) == path() / "swarm.key.old2");
  CHECK(SwarmKey::load(path() / "swarm.key.old1").secret() == Key{1});
  CHECK(SwarmKey::load(path() / "swarm.key.old2").secret() == Key{2});
  CHECK(read_file(path() / "swarm.key") == "floret-swarm-key-1 " + hex + "\n");
  CHECK(read_file(path() / "peers") == "floret-peers-1\na.test:7470\n[::1]:1\n");
}

TEST_CASE_FIXTURE(PrivateHome, "a damaged list of peers is refused, with the remedy") {
  for (const char* text : {"", "floret-peers-x\n", "floret-peers-1\nhost\n"}) {
    write_file(path() / "peers", text);
    check_fails(Fault::mistake, "peers is damaged; mend", [] { Membership::resolve({}, {}); });
  }
}

TEST_CASE("an id without a revision adopts the commit that most nodes serve") {
  const std::string common(40, 'b');
  std::vector<NodeRecord> swarm;
  for (const std::string& revision : {std::string(40, 'a'), common, common}) {
    swarm.push_back({.model = ModelCard{.name = "org/model", .revision = revision}});
  }
  swarm.insert(swarm.end(), 3, {.model = ModelCard{.name = "org/model", .revision = "../main"}});
  CHECK(adopt_revision("org/model", swarm) == "org/model@" + common);
  for (const std::string& id : {std::string("org/model@v1"), std::string(300, 'x')}) {
    CHECK(adopt_revision(id, swarm) == id);
  }
  CHECK(lacks_revision("org/model"));
  CHECK_FALSE(lacks_revision("no/such/folder"));
  CHECK_FALSE(lacks_revision("./folder"));
}

}  // namespace
}  // namespace floret::test
