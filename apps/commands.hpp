#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "apps/console.hpp"
#include "client/benchmark.hpp"
#include "client/generation.hpp"
#include "runtime/config/node_config.hpp"

// Each command, and what its flags say. A command reports failure by throwing an Error.
namespace floret {

/// Of a command whose every flag is also a key of its config file.
struct ConfigFlags {
  std::optional<std::filesystem::path> config;
  std::vector<ConfigOverride> overrides;
};

struct SwarmFlags {
  std::vector<std::string> join;
  std::optional<std::filesystem::path> swarm_key;
  ClientOptions client;

  Membership membership() const { return Membership::resolve(join, swarm_key); }
  std::shared_ptr<Swarm> connect() const;
};

struct ModelFlags {
  std::string model;
  ModelOptions options{.compute = {.threads = available_cores()}};
  std::optional<std::string> adapter;
  SwarmFlags swarm;

  LanguageModel open() const;
};

/// How `generate` and `chat` draw their tokens.
struct DecodingFlags {
  GenerationOptions generation;
  std::optional<std::string> draft;
  bool no_speculation = false;

  void check() const;
  /// Loads the draft model, if there is one.
  GenerationOptions options_for(const LanguageModel& model, const ComputeOptions& compute) const;
};

struct ChatFlags {
  ModelFlags model;
  std::optional<std::string> system;
  DecodingFlags decoding;
};

struct GenerateFlags {
  ModelFlags model;
  std::optional<std::string> prompt;
  std::optional<std::vector<TokenId>> prompt_ids;
  DecodingFlags decoding;
  bool ignore_eos = false;
  bool json = false;
};

struct PerplexityFlags {
  ModelFlags model;
  std::filesystem::path text;
  std::optional<int> window;
  bool json = false;
};

struct BenchFlags {
  ModelFlags model;
  Workload workload;
  bool json = false;
};

struct VerifyFlags {
  ModelFlags model;
  bool local = false;
  bool json = false;
};

struct FetchFlags {
  std::string model;
  std::optional<BlockRange> blocks;
  bool client = false;
  ComputeOptions compute{.threads = available_cores()};
  std::optional<std::uint64_t> max_disk;
};

struct StatusFlags {
  SwarmFlags swarm;
  bool json = false;
};

struct ApiFlags {
  std::vector<std::string> models;
  std::vector<std::string> names;
  std::vector<std::string> adapters;
  ModelFlags client;  ///< But for its model and adapter.
  Address listen = Address::loopback(default_api_port);
  std::optional<std::filesystem::path> key_file;
  bool no_key = false;
  int max_concurrent = 64;
};

struct AgentFlags {
  std::filesystem::path credentials;
  std::optional<Address> listen;
  std::optional<std::filesystem::path> state_dir;
};

struct ClusterFlags {
  std::filesystem::path path;
  Duration timeout = std::chrono::minutes(30);
  bool dry_run = false;
  bool watch = false;
  bool renew = false;
  bool json = false;
};

void run_serve(const ConfigFlags& flags);
void run_train(const ConfigFlags& flags);
void run_generate(const GenerateFlags& flags);
void run_chat(const ChatFlags& flags);
void run_perplexity(const PerplexityFlags& flags);
void run_bench(const BenchFlags& flags);
void run_verify(const VerifyFlags& flags);
void run_tokenize(const std::string& model);
void run_fetch(const FetchFlags& flags);
void run_status(const StatusFlags& flags);
void run_invite(const SwarmFlags& flags);
void run_join();
void run_api(const ApiFlags& flags);
void run_agent(const AgentFlags& flags);
void run_cluster_init(const std::filesystem::path& folder, bool renew);
void run_cluster_up(const ClusterFlags& flags);
void run_cluster_status(const ClusterFlags& flags);
void run_cluster_down(const ClusterFlags& flags);

/// The command that these arguments ask for; that may be to print help.
std::function<void()> parse_command_line(int argc, const char* const* argv);

}  // namespace floret
