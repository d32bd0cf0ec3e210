// An input is read as the string that a node starts from, as a config file and as a cluster file.

#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/files.hpp"
#include "runtime/cluster/cluster_file.hpp"
#include "runtime/config/node_config.hpp"
#include "tests/fuzz/target.hpp"

namespace floret::fuzz {
namespace {

class FileInMemory {
public:
  explicit FileInMemory(std::string_view bytes) : file_(memfd_create("config", 0)) {
    expect(::write(file_.get(), bytes.data(), bytes.size()) == std::ssize(bytes), "it is written");
  }

  std::filesystem::path path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

private:
  Descriptor file_;
};

void parse_node(std::string_view text) {
  const NodeConfig node = NodeConfig::parse(text);
  expect(node.min_batch_size >= 1 && node.min_batch_size <= node.max_batch_size &&
             node.update_period < node.record_lifetime() && node.compute.threads >= 1 &&
             node.experts.size() <= max_experts_on_a_node,
         "a node's settings fit together");
}

std::optional<std::string> composed(std::string_view bytes) {
  std::optional<std::string> text;
  accepts([&] { text = compose_config(FileInMemory(bytes).path(), {}); });
  return text;
}

bool reads_config_file(std::string_view input) {
  const auto text = composed(input);
  if (!text) return false;
  if (input.starts_with("{\"")) {
    expect(composed(fmt::format("\xEF\xBB\xBF{}\r\n", input)) == text,
           "a byte-order mark and a line end change nothing");
  }
  return accepts([&] { parse_node(*text); });
}

bool reads_cluster_file(std::string_view input) {
  ClusterFile cluster;
  if (!accepts([&] { cluster = ClusterFile::read(FileInMemory(input).path()); })) return false;
  for (const Service& service : cluster.services) {
    expect(accepts([&] { parse_node(cluster.config_for(service, cluster.agents.at(0), {0, 1})); }),
           "a node takes what the cluster file gives it");
  }
  return true;
}

bool run(std::string_view input) {
  accepts([&] { parse_node(input); });
  const bool is_config = reads_config_file(input);
  return reads_cluster_file(input) || is_config;
}

Inputs seeds() {
  std::string utf16 = "\xFF\xFE";
  for (const char c : std::string_view("{\"threads\": 2}\r\n")) utf16 += {c, '\0'};
  return {
      utf16,
      "{ // a comment\n \"name\": \"\\u00e9\", /* another */ \"metrics\": 9100,}",
      R"({"model": "org/name", "blocks": "0:10", "max_memory": "6GiB", "kv_cache_size": 1e9,
          "max_disk": "2 GB", "prefix_cache": false, "adapters": ["a=./b", "c=~/d"],
          "adapter_cache_size": "1MiB", "activation_cache_size": 0, "weights": "int8"})",
      R"({"model": "./m", "num_blocks": "4", "device": "cuda:0,cuda:1", "kernels": "libtorch",
          "min_batch_size": 2, "max_batch_size": 4.0, "max_batch_wait": "5ms", "prefetch_batches": 2,
          "sender_threads": 2, "num_handlers": 2, "compression": "uniform8", "threads": null})",
      R"({"listen": "[::]:0", "announce": "node.example:7470", "swarm_key": "key", "state_dir": "/s",
          "join": ["192.0.2.1:7470", "floret1://a:1,b:2/)" +
          std::string(64, '7') + R"("],
          "session_timeout": "5m", "client_timeout": 2, "drain_timeout": "1h", "expiration": "9s",
          "update_period": "1s", "balance_period": 0, "stats_report_interval": "10000us"})",
      R"({"experts": {"num_experts": 4, "expert_pattern": "ffn.[0:4].7", "expert_type": "ffn",
          "hidden_dim": 8, "sequence_length": 2, "expert_seed": -1, "optimizer": "sgd", "lr": 0.5,
          "num_warmup_steps": 1, "num_total_steps": 2, "clip_grad_norm": 1, "checkpoint_dir": "c",
          "checkpoint_period": "1min"}})",
      R"({"expert_uids": ["e.1,e.2", "f.0.1"], "custom_module_path": "m.pt2"})",
      R"({"credentials": "c", "node": {"threads": 2, "max_memory": "1GB", "listen": "0.0.0.0:0"},
          "agents": ["a.example", {"address": "[::1]:9", "announce": "b.example:0"}],
          "models": ["org/one", {"model": "org/two", "replicas": 2, "num_blocks": 4,
                                 "nodes": [{"agent": "a.example", "blocks": "0:4"}]}],
          "experts": [{"expert_pattern": "e.[0:8]", "num_experts": 2,
                       "nodes": {"agent": "a.example"}}, {"expert_uids": "f.1"}]})",
  };
}

}  // namespace

const Target config{
    "config", run, seeds,
    R"(nan inf 1e308 0x10 [0:1000000] cpu tuned native on off \u0000 \ud800 ,} ,])"};

}  // namespace floret::fuzz
