#include "runtime/cluster/cluster_file.hpp"

#include <algorithm>

#include "runtime/base/contains.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/cluster/handshake.hpp"
#include "runtime/config/node_config.hpp"
#include "runtime/config/settings_file.hpp"

namespace floret {
namespace {

using nlohmann::json;
using Text = const std::string&;
using Place = const JsonPlace&;
using Names = std::initializer_list<std::string_view>;

constexpr std::size_t most_entries = 256;
// A peer takes no other setting, so that a change to one does not restart it.
constexpr std::array peer_keys{"name", "listen", "announce", "join", "update_period", "expiration"};

Address parse_agent(Text text) {
  const bool has_port = text.find(':') != std::string::npos && !text.ends_with(']');
  const Address address =
      Address::parse(has_port ? text : fmt::format("{}:{}", text, default_agent_port));
  if (address.is_wildcard() || address.port == 0) {
    refuse("{} is where an agent listens; give an address that reaches it", text);
  }
  return address;
}

TypedJson take(TypedJson& object, const std::string& key) {
  if (!object.value.is_object()) refuse("{} must be a JSON object", object.place);
  TypedJson member{object.value.value(key, json()), object.place.member(key)};
  object.value.erase(key);
  return member;
}

/// A single entry is a list of itself.
std::vector<TypedJson> entries_of(const TypedJson& list) {
  if (!list.value.is_null() && !list.value.is_array()) return {list};
  if (list.value.size() > most_entries) refuse("{} may list {}", list.place, most_entries);
  std::vector<TypedJson> entries;
  for (const json& entry : list.value) entries.push_back({entry, list.place.item(entries.size())});
  return entries;
}

/// An entry that is only a string stands for an object with that under `key`.
TypedJson spelled_out(const TypedJson& entry, const char* key) {
  return {entry.value.is_string() ? json{{key, entry.value}} : entry.value, entry.place};
}

void forbid(const json& settings, Names keys, Place where, std::string_view advice) {
  for (const std::string_view key : keys) {
    if (settings.contains(key)) refuse("{} {}", where.member(key), advice);
  }
}

void forbid_expert_keys(const json& settings, Place where) {
  for (const ConfigKey& key : expert_keys()) {
    forbid(settings, {key.name}, where, R"(belongs in an entry of "experts")");
  }
}

/// A key that is read elsewhere, and is listed only to be suggested for a misspelling.
Option known(std::string_view name) {
  return {.name = name, .take = [](Text) {}};
}

class Reader {
public:
  explicit Reader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  ClusterFile read(TypedJson top) {
    const auto agents = entries_of(take(top, "agents"));
    const auto models = entries_of(take(top, "models"));
    const auto experts = entries_of(take(top, "experts"));
    read_defaults(take(top, "node"));
    const std::vector<Option> options{{.name = "credentials", .take = [](Text) {}, .kind = path},
                                      known("agents"),
                                      known("models"),
                                      known("experts"),
                                      known("node")};
    cluster_.credentials = folder_ / check_settings(options, top, folder_)
                                         .value("credentials", json("credentials"))
                                         .get<std::string>();

    if (agents.empty()) refuse(R"({} names no "agents")", top.place);
    for (const TypedJson& entry : agents) add_agent(spelled_out(entry, "address"));
    for (const TypedJson& entry : models) add_model(spelled_out(entry, "model"));
    for (const TypedJson& entry : experts) add_experts(entry);
    checked({}, top.place);  // The peers.
    return cluster_;
  }

private:
  using enum Option::Kind;

  /// The entry's node keys. `own` takes the others, and any of the same name.
  json node_settings(const TypedJson& entry, const std::vector<Option>& own) const {
    Place where = entry.place;
    NodeConfig scratch;
    std::vector<Option> options = own;
    std::ranges::copy(node_options(scratch), std::back_inserter(options));
    json settings = check_settings(options, entry, folder_);
    for (const Option& option : own) settings.erase(option.name);
    forbid(settings, {"swarm_key", "state_dir"}, where, "is the agent's own; leave it out");
    forbid(settings, {"blocks"}, where,
           R"(belongs in a model's "nodes", as in [{"agent": "HOST", "blocks": "0:10"}])");
    if (scratch.announce && scratch.announce->port != 0) {
      refuse("{} must have port 0, since each node has a port of its own",
             where.member("announce"));
    }
    return settings;
  }

  json machine_settings(const TypedJson& entry, std::vector<Option> own,
                        std::optional<std::uint64_t>& max_memory) const {
    own.push_back({.name = "max_memory", .take = [&](Text v) { max_memory = parse_size(v); }});
    json settings = node_settings(entry, own);
    forbid(settings, {"model", "num_blocks"}, entry.place, R"(belongs in an entry of "models")");
    forbid_expert_keys(settings, entry.place);
    return settings;
  }

  void read_defaults(const TypedJson& entry) {
    if (entry.value.is_null()) return;
    cluster_.defaults = machine_settings(entry, {}, max_memory_);
  }

  void add_agent(const TypedJson& entry) {
    Place where = entry.place;
    AgentEntry agent{.max_memory = max_memory_};
    const Option address{.name = "address",
                         .take = [&](Text v) { agent.address = parse_agent(v); }};
    agent.settings = machine_settings(entry, {address}, agent.max_memory);
    if (agent.address.host.empty()) refuse(R"({} has no "address")", where);
    forbid(agent.settings, {"weights"}, where, "must be the same on all of a model's nodes");
    if (is_listed(agent.address)) refuse("{}: {} stands twice", where, to_string(agent.address));
    cluster_.agents.push_back(agent);
  }

  bool is_listed(const Address& agent) const {
    return std::ranges::count(cluster_.agents, agent, &AgentEntry::address) > 0;
  }

  void add_model(const TypedJson& entry) {
    Place where = entry.place;
    Service service = read_service(NodeKind::blocks, entry);
    forbid_expert_keys(service.settings, where);
    if (!service.settings.contains("model")) refuse(R"({} has no "model")", where);
    const NodeConfig config = checked(service, where);
    service.name = config.model;
    service.most_blocks = config.num_blocks.value_or(max_model_depth);
    service.settings.erase("num_blocks");
    add(service, where);
  }

  void add_experts(const TypedJson& entry) {
    Place where = entry.place;
    Service service = read_service(NodeKind::experts, entry);
    forbid(service.settings, {"model", "num_blocks"}, where, R"(belongs in an entry of "models")");
    const ExpertConfig experts = checked(service, where).experts;
    if (experts.size() == 0) {
      refuse("{} has none of num_experts, expert_pattern and expert_uids", where);
    }
    const int nodes = std::max(service.replicas, static_cast<int>(service.pins.size()));
    if (!experts.uids.empty() && nodes > 1) {
      refuse("{}: {} nodes would each train their own copy of expert_uids; use expert_pattern",
             where, nodes);
    }
    if (experts.pattern && experts.pattern->size() < experts.size() * nodes) {
      refuse(
          "{}: {} nodes of {} experts need more than the {} uids of expert_pattern; lower "
          "num_experts",
          where, nodes, experts.size(), experts.pattern->size());
    }
    const json pattern = service.settings.value("expert_pattern", json("expert"));
    service.name = experts.uids.empty() ? setting_text(pattern) : to_string(*experts.uids.begin());
    add(service, where);
  }

  Service read_service(NodeKind kind, TypedJson entry) const {
    Place where = entry.place;
    Service service{kind};
    const auto pins = entries_of(take(entry, "nodes"));
    const Option replicas{.name = "replicas", .take = [&](Text v) {
                            service.replicas = parse_within(v, 1, most_entries);
                          }};
    service.settings = node_settings(entry, {replicas, known("nodes")});
    forbid(service.settings, {"max_memory"}, where, R"(belongs to an agent, or in "node")");
    if (std::cmp_greater(service.replicas, cluster_.agents.size())) {
      refuse("{}: {} replicas need as many agents, and there are {}", where.member("replicas"),
             service.replicas, cluster_.agents.size());
    }
    for (const TypedJson& pin : pins) add_pin(service, pin);
    return service;
  }

  void add_pin(Service& service, const TypedJson& entry) const {
    Place where = entry.place;
    Pin pin;
    std::vector<Option> options{
        {.name = "agent", .take = [&](Text v) { pin.agent = parse_agent(v); }}};
    if (service.kind == NodeKind::experts) {
      pin.blocks = {0, 1};
    } else {
      options.push_back(
          {.name = "blocks", .take = [&](Text v) { pin.blocks = BlockRange::parse(v); }});
    }
    apply_settings(options, entry);
    if (!is_listed(pin.agent)) refuse(R"({} must be one of "agents")", where.member("agent"));
    if (pin.blocks.empty()) refuse(R"({} has no "blocks")", where);
    for (const Pin& other : service.pins) {
      if (other.agent == pin.agent && !other.blocks.overlap(pin.blocks).empty()) {
        refuse("{} overlaps another node on {}", where, to_string(pin.agent));
      }
    }
    service.pins.push_back(pin);
  }

  /// Settings from the three places may contradict each other.
  NodeConfig checked(const Service& service, Place where) const try {
    NodeConfig config;
    for (const AgentEntry& agent : cluster_.agents) {
      config = NodeConfig::parse(cluster_.config_for(service, agent));
    }
    return config;
  } catch (const Error& error) {
    refuse("{}: {}", where, error.what());
  }

  void add(const Service& service, Place where) {
    if (std::ranges::count(cluster_.services, service.name, &Service::name) > 0) {
      refuse("{}: {} stands twice; raise its replicas instead", where, service.name);
    }
    cluster_.services.push_back(service);
  }

  std::filesystem::path folder_;
  std::optional<std::uint64_t> max_memory_;
  ClusterFile cluster_;
};

}  // namespace

ClusterFile ClusterFile::read(const std::filesystem::path& file) {
  return Reader(std::filesystem::absolute(file).parent_path()).read(read_settings_file(file));
}

std::string ClusterFile::config_for(const Service& service, const AgentEntry& agent,
                                    BlockRange blocks) const {
  json config = json::object();
  for (const json* settings : {&defaults, &service.settings, &agent.settings}) {
    for (const auto& [key, value] : settings->items()) {
      if (service.kind != NodeKind::peer || contains(peer_keys, key)) config[key] = value;
    }
  }
  if (service.kind == NodeKind::blocks && !blocks.empty()) config["blocks"] = to_string(blocks);
  // Others reach the machine as the operator does.
  const std::string listen = setting_text(config.value("listen", json("0.0.0.0:0")));
  if (Address::parse(listen).is_wildcard()) {
    config.emplace("announce", to_string(Address{agent.address.host, 0}));
  }
  return config.dump();
}

}  // namespace floret
