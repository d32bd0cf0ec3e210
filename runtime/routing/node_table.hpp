#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/routing/route.hpp"

namespace floret {

/// The nodes that a client has heard of: which of them have answered, and which are banned.
class NodeTable {
public:
  static constexpr std::size_t capacity = 4096;
  static constexpr Duration first_ban = std::chrono::seconds(5);
  static constexpr Duration longest_ban = std::chrono::minutes(5);

  struct Unreachable {
    NodeRecord record;
    std::string cause;
    std::string name;  ///< Empty if it has never answered.
  };

  /// True when the record is news, so that its node should be asked about itself now.
  bool note_record(const NodeRecord& record, Time now);
  /// Every node that is not being asked already. Forgets those that have long been gone.
  std::vector<Endpoint> start_asking_all(Time now);
  /// What the node last said may no longer hold. True when it should be asked now.
  bool doubt(const PeerId& node);
  void note_answer(const Endpoint& asked, const Message& answer, Time now);
  /// Each ban lasts twice as long as the last, until the node has behaved for a while.
  void ban(const PeerId& node, Time now);
  /// Bans a node that was thought to be alive.
  void note_loss(const Endpoint& node, const std::string& cause, Time now);

  bool is_asking() const;
  std::size_t answering() const;
  /// Those that have answered, without round trips.
  std::vector<Peer> peers(Time now) const;
  std::vector<Unreachable> unreachable() const;

private:
  struct Entry {
    NodeRecord record;
    Time heard_of;
    bool asking = false;
    std::optional<NodeInfo> info;
    std::string name;
    Time answered;
    std::string failure;
    Duration ban{};
    Time banned_until;
  };

  std::map<PeerId, Entry> entries_;
};

}  // namespace floret
