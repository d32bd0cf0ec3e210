#include "runtime/cluster/cluster_file.hpp"

#include <functional>

#include "runtime/base/files.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/saved_text.hpp"

namespace floret::test {
namespace {

using nlohmann::json;

struct Folder : TemporaryFolder {
  ClusterFile read(std::string_view text) const {
    write_file(path() / "cluster.json", text);
    return ClusterFile::read(path() / "cluster.json");
  }
};

TEST_CASE_FIXTURE(Folder, "a node's config is the defaults, then its model's, then its agent's") {
  const ClusterFile cluster = read(R"({
    "node": {"threads": 1, "weights": "f32", "max_memory": "1GiB", "update_period": "1s"},
    "agents": ["a", {"address": "[::1]:9", "threads": 3, "max_memory": 5, "listen": "[::1]:0"}],
    "models": [{"model": "./m", "threads": 2, "num_blocks": 4, "replicas": 2}]})");
  CHECK(cluster.credentials == path() / "credentials");
  CHECK(cluster.agents[0].address == Address{"a", 7472});
  CHECK(cluster.agents[0].max_memory == 1U << 30U);
  CHECK(cluster.agents[1].max_memory == 5);
  const Service& model = cluster.services.at(0);
  CHECK(model.most_blocks == 4);
  CHECK(json::parse(cluster.config_for(model, cluster.agents[0], {0, 2})) ==
        json{{"model", path() / "m"},
             {"blocks", "0:2"},
             {"threads", 2},
             {"weights", "f32"},
             {"update_period", "1s"},
             {"announce", "a:0"}});
  CHECK(json::parse(cluster.config_for(model, cluster.agents[1])).at("threads") == 3);
  CHECK(json::parse(cluster.config_for({}, cluster.agents[1])) ==
        json{{"listen", "[::1]:0"}, {"update_period", "1s"}});
}

TEST_CASE_FIXTURE(Folder, "a mistake in a cluster file is named with its place") {
  const std::vector<std::pair<std::string_view, std::string_view>> cases{
      {R"([])", "must be a JSON object"},
      {R"({"agnets": ["a"]})", R"(did you mean "agents")"},
      {R"({"models": ["m"]})", R"(names no "agents")"},
      {R"({"agents": ["a", "a:7472"]})", "agents[1]: a:7472 stands twice"},
      {R"({"agents": ["0.0.0.0:7472"]})", "an address that reaches it"},
      {R"({"agents": [7]})", "agents[0] must hold one JSON object"},
      {R"({"agents": [{"threads": 1}]})", R"(has no "address")"},
      {R"({"agents": "a", "node": {"state_dir": "x"}})", "the agent's own"},
      {R"({"agents": "a", "models": [{"model": "m", "replica": 2}]})", R"(mean "replicas")"},
      {R"({"agents": "a", "models": [{"model": "m", "replicas": 2}]})", "need as many agents"},
      {R"({"agents": "a", "models": [{"model": "m", "blocks": "0:2"}]})", R"(model's "nodes")"},
      {R"({"agents": "a", "models": [{"model": "m", "weights": "int3"}]})", "models[0]"},
      {R"({"agents": "a", "models": ["m", "m"]})", "raise its replicas"},
      {R"({"agents": "a", "models": [{"model": "m", "nodes": [{"agent": "b", "blocks": "0:2"}]}]})",
       "models[0].nodes[0]"},
      {R"({"agents": "a", "experts": [{}]})", "none of num_experts"},
      {R"({"agents": ["a", "b"], "experts": {"expert_pattern": "e.[0:4]", "replicas": 2}})",
       "more than the 4 uids"},
      {R"({"agents": ["a", "b"], "experts": {"expert_uids": "e.0", "replicas": 2}})",
       "their own copy"},
  };
  for (const auto& [text, naming] : cases) {
    check_fails(Fault::mistake, naming, std::bind_front(&Folder::read, this, text));
  }
}

TEST_CASE_FIXTURE(Folder, "a cluster file may have 256 entries in a list, and as many replicas") {
  const auto cluster_of = [&](int agents, int replicas) {
    json file{{"models", {{"model", "m"}, {"replicas", replicas}}}};
    for (int i = 0; i < agents; ++i) file["agents"].push_back(fmt::format("a{}", i));
    return read(file.dump());
  };
  CHECK(cluster_of(256, 256).services.at(0).replicas == 256);
  check_fails(Fault::mistake, R"("agents" may list 256)", [&] { cluster_of(257, 1); });
  check_fails(Fault::mistake, "not between 1 and 256", [&] { cluster_of(256, 257); });
}

TEST_CASE_FIXTURE(Folder, "a cluster file as people save it gives the cluster of a clean one") {
  for (const std::string& bytes : as_people_save(u8R"({"credentials": "clés d'accès",
      "agents": ["a", /* "b", */ "c",],  // Two.
      "models": [{"model": "./mon modèle", "replicas": "2",},],
    })")) {
    const ClusterFile cluster = read(bytes);
    CHECK(cluster.credentials == path() / "clés d'accès");
    REQUIRE(cluster.agents.size() == 2);
    CHECK(cluster.agents[1].address.host == "c");
    CHECK(cluster.services.at(0).name == path() / "mon modèle");
    CHECK(cluster.services.at(0).replicas == 2);
  }
}

TEST_CASE_FIXTURE(Folder, "a mistake in a cluster file is named with its line") {
  const std::vector<std::pair<std::string_view, std::string_view>> cases{
      {R"("weights": "int3")", R"(line 4: models[1]: "weights": 'int3' is not one of)"},
      {R"("replicas": 2)", R"(line 4: models[1]: "replicas": 2 replicas need)"},
      {R"("max_memory": 5)", R"(line 4: models[1]: "max_memory" belongs to an agent)"},
      {R"("nodes": [{"agent": "b"}])", R"(line 4: models[1].nodes[0]: "agent" must be one of)"},
      {R"("nodes": {"blocks": "3"})", R"(line 4: models[1].nodes: "blocks": )"},
      {R"("expiration": 1)", "line 3: models[1]: expiration must be longer"},
  };
  for (const auto& [setting, naming] : cases) {
    const std::string text = fmt::format(
        "{{\"agents\": \"a\",\n\"models\": [\"m\",\n{{\"model\": \"n\",\n{}}}]}}", setting);
    check_fails(Fault::mistake, naming, [&] { read(text); });
  }
}

}  // namespace
}  // namespace floret::test
