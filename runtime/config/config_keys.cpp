#include <algorithm>
#include <cctype>

#include <sched.h>

#include "runtime/base/error.hpp"
#include "runtime/config/device_choice.hpp"
#include "runtime/discovery/membership.hpp"
#include "runtime/wire/message.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;
using Config = NodeConfig;
using Text = const std::string&;
using enum ConfigKey::Kind;

int parse_count(std::string_view text, int most) { return parse_within(text, 1, most); }

Duration parse_period(std::string_view text, Duration least) {
  const Duration period = parse_duration(text);
  if (period < least) refuse("{} is less than {}", text, format_duration(least));
  return period;
}

Duration parse_period_or_zero(std::string_view text) {
  return parse_duration(text) == 0s ? 0s : parse_period(text, 10ms);
}

Address parse_port_or_address(Text text) {
  const std::string port = text.substr(text.starts_with(':') ? 1 : 0);
  if (port.empty() || port.find_first_not_of("0123456789") != std::string::npos) {
    return Address::parse(text);
  }
  return Address::loopback(static_cast<std::uint16_t>(parse_within(port, 0, 65535)));
}

void add_peer(Config& config, Text peer) {
  if (Invitation::looks_like_one(peer)) {
    Invitation::parse(peer);
  } else {
    Address::parse(peer);
  }
  config.join.push_back(peer);
}

void add_adapter(Config& config, Text entry) {
  constexpr std::size_t longest_name = 64;
  constexpr std::size_t most = 256;
  const std::string name = entry.substr(0, entry.find('='));
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (name.empty() || name.size() + 1 >= entry.size() || name.size() > longest_name ||
      !std::ranges::all_of(name, is_plain)) {
    refuse("'{}' is not NAME=DIR, with a name of up to {} letters, digits, '-', '_' and '.'", entry,
           longest_name);
  }
  config.adapters[name] = entry.substr(name.size() + 1);
  if (config.adapters.size() > most) refuse("a node may preload {} adapters", most);
}

void set_request_memory(Config& config, Text size) {
  // Half of it must hold what sockets buffer in ordinary use.
  constexpr std::uint64_t least = 64U << 20U;
  config.request_memory = parse_size(size);
  if (config.request_memory < least) refuse("{} is less than {}", size, format_size(least));
}

void set_announce(Config& config, Text text) {
  config.announce = Address::parse(text);
  if (config.announce->is_wildcard()) {
    refuse("it must be an address that others can reach, not {}", config.announce->host);
  }
}

void set_name(Config& config, Text name) {
  if (name.size() > NodeInfo::longest_name) {
    refuse("a name may have {} bytes, not {}", NodeInfo::longest_name, name.size());
  }
  config.name = name;
}

constexpr auto keys = std::to_array<ConfigKey>({
    {"model", "MODEL",
     "A Hugging Face id or a folder; with neither it nor experts, a bootstrap peer",
     [](Config& c, Text v) { c.model = v; }, model},
    {"blocks", "A:B", "Serve exactly these blocks, and never move",
     [](Config& c, Text v) { c.blocks = BlockRange::parse(v); }},
    {"num_blocks", "N", "Serve this many, wherever they help most (default: as many as fit)",
     [](Config& c, Text v) { c.num_blocks = parse_count(v, max_model_depth); }},
    {"max_memory", "SIZE", "For weights, cache and scratch (default: most of what is free)",
     [](Config& c, Text v) { c.max_memory = parse_size(v); }},
    {"kv_cache_size", "SIZE", "The KV cache's budget (default: 8192 tokens for each block)",
     [](Config& c, Text v) { c.kv_cache_size = parse_size(v); }},
    {"max_disk", "SIZE", "For downloads and packed weights, of all models (default: no limit)",
     [](Config& c, Text v) { c.max_disk = parse_size(v); }},
    {"prefix_cache", "on|off", "Keep pages for a client's prompts that begin alike (default: on)",
     [](Config& c, Text v) { c.prefix_cache = parse_switch(v); }, on_off},
    {"adapters", "NAME=DIR", "Preloads an adapter, which clients then ask for by name; may repeat",
     add_adapter, named_models},
    {"adapter_cache_size", "SIZE",
     "For clients' adapters, of which one may take half (default: 1GiB)",
     [](Config& c, Text v) { c.adapter_cache_size = parse_size(v); }},
    {"activation_cache_size", "SIZE",
     "For block inputs that await a backward pass (default: 512MiB)",
     [](Config& c, Text v) { c.activation_cache_size = parse_size(v); }},
    {"request_memory", "SIZE",
     "For requests under way, of which one client may take half (default: 2GiB)",
     set_request_memory},
    {"device", "DEVICE", "cpu, cuda (every GPU), cuda:N, or a list (default: cuda if present)",
     [](Config& c, Text v) { c.devices = parse_devices(v); }},
    {"weights", "TYPE", "native, f32, bf16, f16, int8 or int4 (default: native)",
     [](Config& c, Text v) { c.compute.weights = parse_weights(v); }},
    {"kernels", "FORM", "tuned, or libtorch for the reference (default: tuned on a CPU)",
     [](Config& c, Text v) { c.kernels = parse_kernels(v); }},
    {"threads", "N", "Compute threads (default: every core)",
     [](Config& c, Text v) { c.compute.threads = parse_threads(v); }},

    {"name", "TEXT", "What `status` and the web page call the node (default: the host's name)",
     set_name},
    {"listen", "HOST:PORT", "For TCP and UDP; port 0 picks a free one (default: 127.0.0.1:7470)",
     [](Config& c, Text v) { c.listen = Address::parse(v); }},
    {"announce", "HOST:PORT", "Where others reach this node, if not where it listens",
     set_announce},
    {"join", "PEER", "HOST:PORT of any member, or an invitation; may repeat", add_peer, list},
    {"swarm_key", "FILE", "The swarm's secret (default: an invitation's, else the saved one)",
     [](Config& c, Text v) { c.swarm_key = v; }, path},
    {"state_dir", "DIR", "Keeps the node's identity, peers and last blocks",
     [](Config& c, Text v) { c.state_dir = v; }, path},
    {"compression", "ENCODING",
     "Of the tensors that it sends: none (default), float16, bfloat16, meanstd16, uniform8, "
     "quantile8 or blockwise8",
     [](Config& c, Text v) { c.compression = parse_encoding(v); }},

    {"min_batch_size", "TOKENS", "A smaller batch waits for company (default: 1)",
     [](Config& c, Text v) { c.min_batch_size = parse_count(v, 1 << 20); }},
    {"max_batch_wait", "TIME", "The longest such wait (default: 10ms)",
     [](Config& c, Text v) { c.max_batch_wait = parse_duration(v); }},
    {"max_batch_size", "TOKENS", "The largest batch, and the largest task (default: 2048)",
     [](Config& c, Text v) { c.max_batch_size = parse_count(v, 1 << 20); }},
    {"prefetch_batches", "N", "Batches that each pool keeps staged (default: 1)",
     [](Config& c, Text v) { c.prefetch_batches = parse_count(v, 64); }},
    {"sender_threads", "N", "Large replies that are encoded at once (default: 1)",
     [](Config& c, Text v) { c.sender_threads = parse_count(v, 64); }},
    {"num_handlers", "N", "Peers whose requests are handled at once (default: 8)",
     [](Config& c, Text v) { c.num_handlers = parse_count(v, 1024); }},

    {"session_timeout", "TIME", "Ends a session that takes no step (default: 5m)",
     [](Config& c, Text v) { c.session_timeout = parse_period(v, 100ms); }},
    {"client_timeout", "TIME", "Ends the sessions of a client that is silent (default: 10s)",
     [](Config& c, Text v) { c.client_timeout = parse_period(v, 1s); }},
    {"drain_timeout", "TIME", "How long clients get to move before the node leaves (default: 10s)",
     [](Config& c, Text v) { c.drain_timeout = parse_duration(v); }},
    {"update_period", "TIME", "Between announcements (default: 4s)",
     [](Config& c, Text v) { c.update_period = parse_period(v, 100ms); }},
    {"expiration", "TIME", "How long an announcement lasts (default: three periods)",
     [](Config& c, Text v) { c.expiration = parse_period(v, 100ms); }},
    {"balance_period", "TIME", "Between looks for a better range; 0 never moves (default: 4s)",
     [](Config& c, Text v) { c.balance_period = parse_period_or_zero(v); }},
    {"stats_report_interval", "TIME", "Logs each pool's rates and queue (default: 0, never)",
     [](Config& c, Text v) { c.stats_report_interval = parse_period_or_zero(v); }},
    {"metrics", "HOST:PORT", "Serves /metrics and /health; a bare port is loopback (default: off)",
     [](Config& c, Text v) { c.metrics = parse_port_or_address(v); }},
});

}  // namespace

std::span<const ConfigKey> config_keys() {
  static const std::vector<ConfigKey> all = [] {
    std::vector<ConfigKey> joined(keys.begin(), keys.end());
    for (const ConfigKey& key : expert_keys()) joined.emplace_back(key).section = "experts";
    return joined;
  }();
  return all;
}

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

std::optional<WeightType> parse_weights(std::string_view text) {
  if (text == "native") return std::nullopt;
  for (const WeightType type : weight_types) {
    if (text == name_of(type)) return type;
  }
  refuse("'{}' is not one of native, f32, bf16, f16, int8 and int4", text);
}

int parse_threads(std::string_view text) { return parse_count(text, 1024); }

Kernels parse_kernels(std::string_view text) {
  if (text == "tuned") return Kernels::tuned;
  if (text == "libtorch") return Kernels::libtorch;
  refuse("'{}' is neither tuned nor libtorch", text);
}

}  // namespace floret
