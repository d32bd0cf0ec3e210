#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "runtime/base/text.hpp"
#include "runtime/cluster/authority.hpp"
#include "runtime/cluster/cluster_file.hpp"
#include "runtime/cluster/node_book.hpp"
#include "runtime/config/node_config.hpp"
#include "tests/golden/golden.hpp"
#include "tests/golden/later.hpp"

namespace floret::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

NodeOrder order() {
  return {NodeKind::blocks,   "org/model",   {3, 9}, R"({"metrics":"9470"})", 1000, 4,
          {"node.test:7470"}, 1'700'000'000, {1}};
}

/// It reads as `written`, and today's text for that still has each of its fields.
template <class Message>
void check_golden(const std::string& name, const Message& written) {
  CAPTURE(name);
  const std::string text = golden_bytes(name, to_text(written));
  CHECK(to_text(from_text<Message>(text)) == to_text(written));
  const auto today = nlohmann::json::parse(to_text(written)).flatten();
  const auto then = nlohmann::json::parse(text).flatten();
  for (const auto& field : then.items()) CHECK(today.at(field.key()) == field.value());
}

TEST_CASE("what an operator and an agent say reads as it was written") {
  check_golden("0.1.0/agent/order.json", order());
  check_golden("0.1.0/agent/survey.json",
               Survey{"digest", 30, {1, 2}, {3, 4}, {5, 6}, 12.5, 2.25, true, {1}});
  const std::vector<NodeReport> nodes{
      {order(), Condition::ready, {true, 6, "digest", "int8", "it broke"}, "a:7470", "a:9470", 2},
      {{NodeKind::peer}, Condition::starting},
      {{NodeKind::experts}, Condition::stopping},
      {{NodeKind::peer}, Condition::failed}};
  check_golden(
      "0.1.0/agent/report.json",
      AgentReport{
          1, "0.1.0", 11, 8, {"cpu", "cuda:1"}, 21, 22, 23, {24, 25}, "it is full", nodes, 3});
}

TEST_CASE("a kind or a condition of a later release is refused, not taken for another") {
  check_fails(Fault::internal, "does not know a node that is 'relay'",
              [] { from_text<NodeOrder>(R"({"kind": "relay"})"); });
  check_fails(Fault::internal, "does not know a node that is 'asleep'", [] {
    from_text<AgentReport>(R"({"protocol": 1, "nodes": [{"condition": "asleep"}]})");
  });
}

NodeBook open_book(const fs::path& folder, std::uint16_t first_free) {
  const auto try_port = [=](const Address& address) {
    return address.port % 10 >= first_free ? std::optional(address.port) : std::nullopt;
  };
  return {{folder, "a", "key", try_port}, Time{}};
}

TEST_CASE("an agent's book gives its nodes at their ports, and a later one is refused as such") {
  const GoldenCopy folder("0.1.0/agent/book",
                          [](const fs::path& made) { open_book(made, 5).enrol(order(), Time{}); });
  check_later(folder.path() / "nodes.json", R"("version": 1)", R"("version": 23)",
              [&](const fs::path&) { open_book(folder.path(), 0); });
  NodeBook book = open_book(folder.path(), 0);
  CHECK(to_text(book.reports().at(0).order) == to_text(order()));
  const NodeConfig config = NodeConfig::parse(book.config_of("blocks-4"));
  CHECK(config.listen == Address{"a", 7475});
  CHECK(config.metrics == Address::loopback(9475));
}

// They were made on the first day of 2000, so they have expired already, CA and all.
TEST_CASE("a cluster's credentials open, and its CA renews them") {
  const Date made_on = std::chrono::sys_days{2000y / 1 / 1};
  const GoldenCopy folder("0.1.0/test-credentials", [&](const fs::path& made) {
    create_credentials(made, test_swarm(), made_on);
  });
  const Credentials agent = Credentials::open(folder.path(), Party::agent);
  CHECK(SwarmKey::load(agent.swarm_key).secret() == counting_key(0));
  // The date is checked last.
  check_fails(Fault::mistake, "expired on 2001-12-31",
              [&] { Credentials::open(folder.path(), Party::cluster_operator); });

  const auto authority = Certificate::load(agent.authority);
  const auto key = PrivateKey::load(agent.key);
  CHECK(format_date(renew_credentials(folder.path(), made_on + std::chrono::days(366))) ==
        "2003-01-01");
  CHECK(Certificate::load(agent.certificate).is_signed_by(authority));
  CHECK(Certificate::load(agent.certificate).matches(key));
}

TEST_CASE("a cluster's file means the same") {
  const ClusterFile cluster = ClusterFile::read(golden("0.1.0/config/cluster.json"));
  CHECK(cluster.credentials.filename() == "test-credentials");
  REQUIRE(cluster.agents.size() == 2);
  CHECK(cluster.agents[0].address == Address{"ws1.test", 7472});
  CHECK(cluster.agents[1].max_memory == 12ULL << 30U);
  const Service& model = *std::ranges::find(cluster.services, NodeKind::blocks, &Service::kind);
  CHECK(model.replicas == 2);
  CHECK(model.most_blocks == 20);
  CHECK(model.pins.at(0).blocks == BlockRange{0, 6});
  const auto config = NodeConfig::parse(cluster.config_for(model, cluster.agents[1], {6, 9}));
  CHECK(config.model == "org/model");
  CHECK(config.compute.threads == 4);
  CHECK(config.session_timeout == 90s);
  CHECK(std::ranges::count(cluster.services, "ffn.[0:64]", &Service::name) == 1);
}

TEST_CASE("a node's config keeps its keys, and their sections") {
  std::set<std::string> today;
  for (const ConfigKey& key : config_keys()) {
    today.emplace(key.name);
    if (!key.section.empty()) today.insert(fmt::format("{}.{}", key.section, key.name));
  }
  std::string lines;
  for (const std::string& key : today) lines += key + "\n";
  golden_bytes(fmt::format("{}/config/node-keys.txt", release_version()), lines);
  for (const auto& release : fs::directory_iterator(golden(""))) {
    if (!exists(release.path() / "config")) continue;
    const std::string recorded = read_file(release.path() / "config/node-keys.txt");
    for (const std::string_view key : split(recorded, "\n")) {
      CHECK_MESSAGE(today.contains(std::string(key)), std::string(key));
    }
  }
}

}  // namespace
}  // namespace floret::test
