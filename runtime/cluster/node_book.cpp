#include "runtime/cluster/node_book.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/folder_lock.hpp"
#include "runtime/base/format_version.hpp"
#include "runtime/base/json.hpp"
#include "runtime/cluster/handshake.hpp"
#include "runtime/config/node_config.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;
using nlohmann::json;

constexpr int format_version = 1;
constexpr const char* book_file = "nodes.json";
constexpr std::size_t most_nodes = 64;
constexpr int ports_to_try = 100;
constexpr Duration time_to_spawn = 15s;
// A node's threads let go of its ports a moment after it has exited.
constexpr Duration time_to_let_go = 200ms;

Descriptor lock_or_fail(const std::filesystem::path& folder) {
  std::error_code shows_below;
  std::filesystem::create_directories(folder, shows_below);
  auto lock = lock_folder(folder);
  if (!lock) {
    fail(Fault::busy, "another agent is using {}; give this one its own --listen or --state-dir",
         folder.string());
  }
  return std::move(*lock);
}

}  // namespace

NodeBook::NodeBook(Settings settings, Time now)
    : settings_(std::move(settings)), lock_(lock_or_fail(settings_.folder)) {
  if (std::filesystem::exists(settings_.folder / book_file)) load(now);
}

void NodeBook::load(Time now) try {
  const std::filesystem::path file = settings_.folder / book_file;
  const json book = parse_json(read_file(file), "it");
  refuse_later_version(file.string(), book.at("version").dump(), format_version);
  if (book.at("version") != format_version) refuse("its version is no format's");
  for (const json& node : book.at("nodes")) {
    const auto order = from_text<NodeOrder>(node.at("order").dump());
    const std::uint16_t port = node.at("port");
    const std::uint16_t metrics_port = node.at("metrics_port");
    entries_[order.name()] = {{order}, port, metrics_port, now};
  }
} catch (const LaterFormat&) {
  throw;
} catch (const std::exception& error) {
  refuse("cannot use {}; mend or delete it: {}", (settings_.folder / book_file).string(),
         error.what());
}

void NodeBook::save() const {
  json nodes = json::array();
  for (const auto& [name, entry] : entries_) {
    if (entry.report.condition == Condition::stopping) continue;
    nodes.push_back({{"order", json::parse(to_text(entry.report.order))},
                     {"port", entry.port},
                     {"metrics_port", entry.metrics_port}});
  }
  write_file(settings_.folder / book_file,
             json{{"version", format_version}, {"nodes", nodes}}.dump(2) + "\n");
}

std::string NodeBook::enrol(const NodeOrder& order, Time now) {
  const std::string name = order.name();
  if (entries_.size() >= most_nodes) fail(Fault::busy, "an agent runs {} nodes", most_nodes);
  if (!entries_.emplace(name, Entry{.report = {order}, .due = now + time_to_spawn}).second) {
    fail(Fault::busy, "it has a node {} already; is another `cluster up` running?", name);
  }
  try {
    save();
  } catch (...) {
    entries_.erase(name);
    throw;
  }
  try {
    return config_of(name);
  } catch (const Error& error) {
    note_exit(name, error.what(), now);
    return {};
  }
}

void NodeBook::dismiss(const std::string& name, Time now) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  const Condition before = std::exchange(entry.report.condition, Condition::stopping);
  try {
    save();
  } catch (...) {
    entry.report.condition = before;
    throw;
  }
  if (entry.due) entry.due = now;
}

void NodeBook::retry(const std::string& name, Time now) {
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.report.condition != Condition::failed) return;
  Entry& entry = found->second;
  entry.report.condition = Condition::starting;
  entry.back_off = first_back_off;
  if (entry.due) entry.due = now + time_to_let_go;
}

std::vector<std::string> NodeBook::due(Time now) const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    if (entry.due && *entry.due <= now && entry.report.condition != Condition::stopping) {
      names.push_back(name);
    }
  }
  return names;
}

/// The last one again if it can be had, and otherwise the first free one from that which is wanted.
std::uint16_t NodeBook::choose_port(const Address& wanted, std::uint16_t last) const {
  if (last != 0 && settings_.try_port({wanted.host, last})) return last;
  const auto is_spoken_for = [&](std::uint16_t port) {
    const bool is_a_default = port > default_port && port <= default_agent_port;
    return (is_a_default && port != wanted.port) ||
           std::ranges::any_of(entries_, [&](const auto& each) {
             return each.second.port == port || each.second.metrics_port == port;
           });
  };
  for (int tries = 0; tries < ports_to_try && wanted.port + tries <= UINT16_MAX; ++tries) {
    const auto next = static_cast<std::uint16_t>(wanted.port == 0 ? 0 : wanted.port + tries);
    const auto port = settings_.try_port({wanted.host, next});
    if (port && !is_spoken_for(*port)) return *port;
  }
  fail(Fault::busy, "cannot listen on {} or the ports after it; is that this machine's address?",
       to_string(wanted));
}

std::string NodeBook::config_of(const std::string& name) {
  Entry& entry = entries_.at(name);
  NodeReport& report = entry.report;
  const NodeConfig wanted = NodeConfig::parse(report.order.config);
  json config = json::parse(report.order.config);
  const auto ports_before = std::pair(entry.port, entry.metrics_port);

  Address listen = wanted.listen.value_or(Address{settings_.host, default_port});
  listen.port = entry.port = choose_port(listen, entry.port);
  config["listen"] = to_string(listen);
  Address announced = wanted.announce.value_or(listen);
  if (announced.port == 0) announced.port = listen.port;
  report.address = to_string(announced);
  if (auto metrics = wanted.metrics) {
    metrics->port = entry.metrics_port = choose_port(*metrics, entry.metrics_port);
    config["metrics"] = report.metrics = to_string(*metrics);
  }

  // Its own address keeps the first node from taking the peers that this user has saved.
  config["join"] = wanted.join;
  config["join"].push_back(report.address);
  for (const std::string& peer : report.order.peers) config["join"].push_back(peer);
  config["swarm_key"] = settings_.swarm_key.string();
  config["state_dir"] = (settings_.folder / name).string();
  if (ports_before != std::pair(entry.port, entry.metrics_port)) save();
  return config.dump();
}

bool NodeBook::note_start(const std::string& name, Time now) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  if (!entry.due || entry.report.condition == Condition::stopping) return false;
  entry.due.reset();
  entry.started = now;
  return true;
}

void NodeBook::note_progress(const std::string& name, NodeProgress progress) {
  NodeReport& report = entries_.at(name).report;
  if (progress.last_error.empty()) progress.last_error = report.progress.last_error;
  report.progress = std::move(progress);
  if (report.progress.ready && report.condition != Condition::stopping) {
    report.condition = Condition::ready;
  }
}

void NodeBook::note_exit(const std::string& name, const std::string& error, Time now) {
  Entry& entry = entries_.at(name);
  NodeReport& report = entry.report;
  if (report.condition == Condition::stopping) {
    entry.due = now + time_to_let_go;
    return;
  }
  const bool ran_well =
      report.condition == Condition::ready && now - entry.started >= longest_back_off;
  if (ran_well) entry.back_off = first_back_off;
  entry.due = now + std::exchange(entry.back_off, std::min(2 * entry.back_off, longest_back_off));
  report.condition = Condition::failed;
  report.progress = {.last_error = error};
  ++report.restarts;
}

bool NodeBook::forget_the_dismissed(Time now) {
  return std::erase_if(entries_, [&](const auto& each) {
           const auto& [name, entry] = each;
           if (entry.report.condition != Condition::stopping || !entry.due || now < *entry.due) {
             return false;
           }
           std::error_code only_litter;
           std::filesystem::remove_all(settings_.folder / name, only_litter);
           return true;
         }) > 0;
}

std::vector<NodeReport> NodeBook::reports() const {
  std::vector<NodeReport> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back(entry.report);
  std::ranges::sort(all, {}, [](const NodeReport& node) { return node.order.serial; });
  return all;
}

}  // namespace floret
