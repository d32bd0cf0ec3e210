#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>

#include "runtime/base/files.hpp"
#include "runtime/base/units.hpp"
#include "runtime/cluster/messages.hpp"
#include "runtime/net/address.hpp"

namespace floret {

/// The nodes that an agent is to keep running, and when each is due to start. Orders and ports are
/// on disk before they take effect, so the agent's next run has the same nodes at the same places.
class NodeBook {
public:
  static constexpr Duration first_back_off = std::chrono::seconds(1);
  static constexpr Duration longest_back_off = std::chrono::minutes(1);

  struct Settings {
    std::filesystem::path folder;
    std::string host;  ///< Where nodes listen, unless their configs say.
    std::filesystem::path swarm_key;
    /// That port if it is free, or any free one for port 0.
    std::function<std::optional<std::uint16_t>(const Address&)> try_port;
  };

  /// Nodes from an earlier run are due at once. Fault::busy if another agent has the folder.
  NodeBook(Settings settings, Time now);

  /// Returns the config to spawn it from. If the operator fails to, the node falls due.
  /// Empty if there can be none yet, which counts as the node's first failure.
  std::string enrol(const NodeOrder& order, Time now);
  /// It is not started again, and is forgotten once it has exited.
  void dismiss(const std::string& name, Time now);
  void retry(const std::string& name, Time now);

  std::vector<std::string> due(Time now) const;
  /// With ports that are free now.
  std::string config_of(const std::string& name);
  /// False if no such node is wanted, or it runs already.
  bool note_start(const std::string& name, Time now);
  void note_progress(const std::string& name, NodeProgress progress);
  void note_exit(const std::string& name, const std::string& error, Time now);
  /// True if there were any.
  bool forget_the_dismissed(Time now);

  std::vector<NodeReport> reports() const;

private:
  struct Entry {
    NodeReport report;
    std::uint16_t port = 0;
    std::uint16_t metrics_port = 0;
    std::optional<Time> due;  ///< To start, or to be forgotten. Nothing while it runs.
    Time started;
    Duration back_off = first_back_off;
  };

  void load(Time now);
  void save() const;
  std::uint16_t choose_port(const Address& wanted, std::uint16_t last) const;

  Settings settings_;
  Descriptor lock_;
  std::map<std::string, Entry> entries_;
};

}  // namespace floret
