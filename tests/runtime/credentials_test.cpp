#include "runtime/base/files.hpp"
#include "runtime/cluster/authority.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/saved_text.hpp"

namespace floret::test {
namespace {

namespace fs = std::filesystem;
using std::chrono::days;

constexpr Party agent = Party::agent;
constexpr Party admin = Party::cluster_operator;

struct Cluster : TemporaryFolder {
  explicit Cluster(days age = days(0)) { create_credentials(path(), key, current_date() - age); }

  Credentials open(Party party) const { return Credentials::open(path(), party); }

  SwarmKey key{random_key()};
};

TEST_CASE("a bundle holds the swarm key but not the CA's, and only its owner can read it") {
  const Cluster cluster;
  const std::string secret = read_file(cluster.path() / "authority/ca.key");
  for (const Party party : {agent, admin}) {
    const fs::path bundle = bundle_folder(cluster.path(), party);
    const Credentials files = Credentials::open(fs::relative(bundle), party);
    CHECK(files.key.is_absolute());
    CHECK(files.key == cluster.open(party).key);
    CHECK(SwarmKey::load(files.swarm_key).secret() == cluster.key.secret());
    for (const fs::directory_entry& file : fs::directory_iterator(bundle)) {
      CHECK(read_file(file).find(secret) == std::string::npos);
      CHECK(file.status().permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    }
  }
}

TEST_CASE("files that do not belong together are refused") {
  const Cluster cluster;
  const Cluster other;
  const Credentials files = cluster.open(agent);
  const auto refused = [&](std::string_view naming) {
    check_fails(Fault::mistake, naming, [&] { cluster.open(agent); });
  };
  check_fails(Fault::mistake, "not an operator's bundle",
              [&] { Credentials::open(cluster.path() / "agent", admin); });
  check_fails(Fault::mistake, "not an agent's bundle",
              [&] { Credentials::open(cluster.path() / "operator", agent); });
  fs::remove(files.swarm_key);
  refused("swarm.key");
  write_file(files.authority, read_file(other.open(agent).authority));
  refused("was not signed by the CA");
  write_file(files.key, read_file(other.open(agent).key));
  refused("is not the key of");
  write_file(files.certificate, "text");
  refused("does not hold a certificate");
  fs::remove(files.certificate);
  refused("cert.pem is missing");
}

std::string with_line_ends(const std::string& text, std::string_view end) {
  std::string changed;
  for (const char& c : text) changed += c == '\n' ? end : std::string_view(&c, 1);
  return changed;
}

TEST_CASE("a PEM file that was saved again reads the same, or its flaw is named") {
  const Cluster cluster;
  const Credentials files = cluster.open(agent);
  for (const fs::path& file : {files.authority, files.certificate, files.key}) {
    const std::string clean = read_file(file);
    const auto refused = [&](const std::string& text, std::string_view flaw) {
      write_file(file, text);
      check_fails(Fault::mistake, file.string(), [&] { cluster.open(agent); });
      check_fails(Fault::mistake, flaw, [&] { cluster.open(agent); });
    };
    refused("", "is empty");
    refused("text", "not in PEM");
    refused(as_people_save(std::u8string(clean.begin(), clean.end())).back(), "UTF-16");
    refused(with_line_ends(clean, "\r"), "CR alone");
    refused("  " + with_line_ends(clean, "\n  "), "indented");
    refused(clean.substr(0, 100), "cut short");
    if (file != files.key) refused(clean + clean.substr(0, 100), "cut short");

    for (const std::string& text : {"\xEF\xBB\xBF" + with_line_ends(clean, " \r\n"),
                                    "a note\n" + clean + "\nanother", clean + clean}) {
      write_file(file, text);
      CHECK_NOTHROW(cluster.open(agent));
    }
  }
}

TEST_CASE("expiry stops the operator but no agent, until a renewal from the same CA") {
  const Cluster cluster(days(800));
  const Credentials files = cluster.open(agent);
  const std::string authority = read_file(files.authority);
  check_fails(Fault::mistake, "expired on", [&] { cluster.open(admin); });
  check_fails(Fault::mistake, "--renew",
              [&] { create_credentials(cluster.path(), cluster.key, current_date()); });
  fs::remove_all(cluster.path() / "agent");
  CHECK(renew_credentials(cluster.path(), current_date()) > current_date() + days(700));
  CHECK(read_file(cluster.open(admin).authority) == authority);
  CHECK(SwarmKey::load(cluster.open(agent).swarm_key).secret() == cluster.key.secret());
}

TEST_CASE("a clock may be behind by hours, but not by days") {
  const TemporaryFolder folder;
  create_credentials(folder.path(), SwarmKey(random_key()),
                     current_date() + std::chrono::hours(20));
  CHECK_NOTHROW(Credentials::open(folder.path(), admin));
  check_fails(Fault::mistake, "clock", [] { Cluster(days(-3)).open(admin); });
}

}  // namespace
}  // namespace floret::test
