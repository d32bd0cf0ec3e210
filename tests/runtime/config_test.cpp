#include "runtime/base/files.hpp"
#include "runtime/config/node_config.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/saved_text.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Flags = std::vector<std::pair<std::string_view, std::string>>;

struct ConfigFile : TemporaryFolder {
  NodeConfig load(std::string_view content, const Flags& flags = {}) const {
    write_file(path() / "node.json", content);
    std::vector<ConfigOverride> overrides;
    for (const auto& [name, value] : flags) overrides.push_back({name, value});
    return NodeConfig::parse(compose_config(path() / "node.json", overrides));
  }

  void check_refused(std::string_view content, std::string_view naming,
                     const Flags& flags = {}) const {
    check_fails(Fault::mistake, naming, [&] { load(content, flags); });
  }
};

TEST_CASE_FIXTURE(ConfigFile, "settings take units, and numbers however they are written") {
  const NodeConfig config = load(R"({"max_memory": "6GiB", "kv_cache_size": 1e9, "threads": " 3",
      "num_handlers": 4.0, "max_batch_wait": "250ms", "update_period": 0.5, "listen": null})");
  CHECK(config.max_memory == 6ULL << 30U);
  CHECK(config.kv_cache_size == 1'000'000'000);
  CHECK(config.compute.threads == 3);
  CHECK(config.num_handlers == 4);
  CHECK(config.max_batch_wait == 250ms);
  CHECK(config.record_lifetime() == 1500ms);
  CHECK_FALSE(config.listen);
}

TEST_CASE_FIXTURE(ConfigFile, "an unknown key is refused, with the file and the nearest key") {
  check_refused(R"({"num-blocks": 3})", R"(node.json: "num-blocks")");
  check_refused(R"({"num-blocks": 3})", R"(did you mean "num_blocks"?)");
  check_refused(R"({"treads": null})", R"(did you mean "threads"?)");
}

TEST_CASE_FIXTURE(ConfigFile, "a wrong value is refused, with its key or flag") {
  for (const char* value : {"0", "-1", "2.5", "1e30", "true", "[1]", "{}", R"("many")"}) {
    check_refused(fmt::format(R"({{"threads": {}}})", value), R"(node.json: "threads")");
  }
  check_refused(R"({"join": ["host"]})", "host:7470");
  check_refused(R"({"weights": "fp16"})", "bf16");
  check_refused(R"({"prefix_cache": "no"})", "neither on nor off");
  check_refused("{}", "--max-memory: 'lots'", {{"max_memory", "lots"}});
  check_refused("{}", "UTF-8", {{"state_dir", "\xFF"}});
  check_refused("{}", "64 bytes", {{"name", std::string(65, 'n')}});
}

TEST_CASE_FIXTURE(ConfigFile,
                  "a preloaded adapter has a plain name, and a folder beside the file") {
  const NodeConfig config = load(R"({"adapters": ["a=./one", "b=org/name"]})");
  CHECK(std::filesystem::path(config.adapters.at("a")).is_absolute());
  CHECK(config.adapters.at("b") == "org/name");
  CHECK(std::filesystem::path(load(R"({"adapters": "a=./one"})").adapters.at("a")).is_absolute());
  for (const char* wrong : {"one", "=one", "a=", "a/b=one"})
    check_refused("{}", "NAME=DIR", {{"adapters", wrong}});
  CHECK(load(R"({"adapters": "a=one"})", {{"adapters", "a=two"}}).adapters.at("a") == "two");
}

TEST_CASE_FIXTURE(ConfigFile, "metrics are off, and on loopback unless a host is named") {
  CHECK_FALSE(load("{}").metrics);
  CHECK((load(R"({"metrics": 9100})").metrics == Address::loopback(9100)));
  CHECK((load(R"({"metrics": ":0"})").metrics == Address::loopback(0)));
  CHECK((load(R"({"metrics": "[::]:1"})").metrics == Address{"::", 1}));
  for (const char* wrong : {"65536", ":", "-1", "on"}) {
    check_refused("{}", "--metrics", {{"metrics", wrong}});
  }
}

TEST_CASE_FIXTURE(ConfigFile, "no setting may be empty") {
  for (const ConfigKey& key : config_keys()) {
    check_refused(fmt::format(R"({{"{}": " "}})", key.name), "empty");
    check_refused("{}", flag_for(key.name), {{key.name, ""}});
  }
}

TEST_CASE_FIXTURE(ConfigFile, "a flag beats the file, and replaces a list or a rival key") {
  const NodeConfig config =
      load(R"({"model": "org/a", "blocks": "0:2", "threads": 1, "join": "old:1"})",
           {{"threads", "5"}, {"num_blocks", "3"}, {"join", "a:1"}, {"join", "b:2"}});
  CHECK(config.model == "org/a");
  CHECK(config.compute.threads == 5);
  CHECK(config.num_blocks == 3);
  CHECK_FALSE(config.blocks);
  CHECK(config.join == std::vector<std::string>{"a:1", "b:2"});
}

TEST_CASE_FIXTURE(ConfigFile, "a file's paths are relative to it, and a flag's are left alone") {
  const NodeConfig config = load(R"({"swarm_key": "keys/../a.key", "state_dir": "/var/floret"})");
  CHECK(config.swarm_key == path() / "a.key");
  CHECK(config.state_dir == "/var/floret");
  CHECK(load("{}", {{"state_dir", "here"}}).state_dir == "here");
}

TEST_CASE_FIXTURE(ConfigFile, "a model is a folder beside the file if there is one, else an id") {
  CHECK(load(R"({"model": "org/a"})").model == "org/a");
  CHECK(load(R"({"model": "./absent"})").model == path() / "absent");
  const std::string overlong(300, 'x');
  CHECK(load(fmt::format(R"({{"model": "{}"}})", overlong)).model == overlong);
  std::filesystem::create_directories(path() / "org/a");
  CHECK(load(R"({"model": "org/a"})").model == path() / "org/a");
}

TEST_CASE_FIXTURE(ConfigFile, "a file as people save it gives the settings of a clean one") {
  for (const std::string& bytes : as_people_save(u8R"(// Mine.
      {"threads": /* few */ "3", "prefix_cache": "False",  # For now.
       "state_dir": "état du nœud", "join": ["a:1",],
       // "model": "org/a"
      })")) {
    const NodeConfig config = load(bytes);
    CHECK(config.compute.threads == 3);
    CHECK_FALSE(config.prefix_cache);
    CHECK(config.state_dir == path() / "état du nœud");
    CHECK(config.join == std::vector<std::string>{"a:1"});
  }
}

TEST_CASE_FIXTURE(ConfigFile, "a wrong value is refused with its line") {
  for (const std::string& bytes : as_people_save(u8"{\"name\": \"é\",\n\n\"threads\": 0\n}")) {
    check_refused(bytes, R"(node.json: line 3: "threads": 0 is not between 1 and)");
  }
  check_refused("{\"join\": [\n\"a:1\",\n\"b\"]}", "node.json: line 3: join[1]: ");
  check_refused("{\"experts\": {\n\"lr\": \"0,1\"}}", R"(line 2: experts: "lr": '0,1' is not a)");
  check_refused("{\n\"announce\": \"0.0.0.0:1\"}", R"(line 2: "announce": it must be)");
  check_refused("{\n\"name\": \"caf\xE9\"}", "node.json: line 2 is not UTF-8");
}

TEST_CASE_FIXTURE(ConfigFile, "a file that is not one JSON object is refused by name") {
  check_refused("", "node.json is not valid JSON");
  check_refused("{\n\"threads\": 1\n\"name\": \"a\"}", "line 3");
  check_refused("[]", "node.json must hold one JSON object");
  check_refused(R"({"threads": 1, "threads": 2})", R"("threads" stands twice)");
  check_refused(std::string(100'000, '['), "deep");
  check_fails(Fault::mistake, "absent.json", [&] { compose_config(path() / "absent.json", {}); });
}

TEST_CASE_FIXTURE(ConfigFile, "settings that contradict each other are refused") {
  check_refused(R"({"model": "a/b", "blocks": "0:2", "num_blocks": 2})", "not both");
  check_refused(R"({"model": "a/b"})", "not both", {{"blocks", "0:2"}, {"num_blocks", "2"}});
  check_refused(R"({"num_blocks": 2})", "need a model");
  check_refused(R"({"min_batch_size": 9, "max_batch_size": 8})", "node.json: min_batch_size (9)");
  check_refused(R"({"update_period": 5, "expiration": 5})", "longer than update_period");
  check_refused(R"({"update_period": "300000h"})", "at most an hour");
  check_refused(R"({"announce": "[0:0::0]:7470"})", "others can reach");
}

}  // namespace
}  // namespace floret::test
