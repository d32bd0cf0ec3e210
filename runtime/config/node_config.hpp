#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/units.hpp"
#include "runtime/config/options.hpp"
#include "runtime/experts/expert_config.hpp"
#include "runtime/model/block_range.hpp"
#include "runtime/model/compute_options.hpp"
#include "runtime/net/address.hpp"
#include "runtime/transport/request_memory.hpp"
#include "runtime/wire/encoding.hpp"

namespace floret {

/// The cores that this process may use.
int available_cores();

/// "native" gives nothing.
std::optional<WeightType> parse_weights(std::string_view text);
Kernels parse_kernels(std::string_view text);
int parse_threads(std::string_view text);

/// A node's settings and their defaults. config_keys() says what each one means.
struct NodeConfig {
  std::optional<std::string> name;
  std::string model;
  std::optional<BlockRange> blocks;
  std::optional<int> num_blocks;
  ComputeOptions compute{.threads = available_cores()};  ///< choose_devices() completes it from:
  std::optional<std::vector<DeviceName>> devices;
  std::optional<Kernels> kernels;
  std::optional<std::uint64_t> max_memory;
  std::optional<std::uint64_t> kv_cache_size;
  std::optional<std::uint64_t> max_disk;
  bool prefix_cache = true;
  std::map<std::string, std::string> adapters;  ///< Each name's folder or Hub id.
  std::uint64_t adapter_cache_size = 1U << 30U;
  std::uint64_t activation_cache_size = 512U << 20U;
  std::uint64_t request_memory = RequestMemory::default_size;
  ExpertConfig experts;

  std::optional<Address> listen;
  std::optional<Address> announce;
  std::optional<Address> metrics;
  std::vector<std::string> join;
  std::optional<std::filesystem::path> swarm_key;
  std::optional<std::filesystem::path> state_dir;
  Encoding compression = Encoding::none;

  int min_batch_size = 1;
  int max_batch_size = 2048;
  Duration max_batch_wait = std::chrono::milliseconds(10);
  int prefetch_batches = 1;
  int sender_threads = 1;
  int num_handlers = 8;

  Duration session_timeout = std::chrono::minutes(5);
  Duration client_timeout = std::chrono::seconds(10);
  Duration drain_timeout = std::chrono::seconds(10);
  Duration update_period = std::chrono::seconds(4);
  std::optional<Duration> expiration;
  Duration balance_period = std::chrono::seconds(4);
  Duration stats_report_interval{};

  Duration record_lifetime() const { return expiration.value_or(3 * update_period); }

  /// From JSON. Refuses an unknown key, a wrong value, and settings that contradict each other.
  static NodeConfig parse(std::string_view text);
};

/// A key of the config file, which is also a flag of `serve`.
struct ConfigKey {
  using Kind = Option::Kind;

  std::string_view name;
  std::string_view placeholder;
  std::string_view meaning;
  void (*apply)(NodeConfig&, const std::string&);
  Kind kind = Kind::value;
  std::string_view section;
};

std::span<const ConfigKey> config_keys();
/// Those of them that are about experts.
std::span<const ConfigKey> expert_keys();

/// Those keys, storing into `config`.
std::vector<Option> node_options(NodeConfig& config);

/// The one JSON string that a node starts from: the file, with its paths made absolute, and the
/// flags over it. Errors name the file or the flag.
std::string compose_config(const std::optional<std::filesystem::path>& file,
                           std::span<const ConfigOverride> flags);

}  // namespace floret
