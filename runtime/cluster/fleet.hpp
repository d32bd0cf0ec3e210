#pragma once

#include <future>

#include "runtime/base/error.hpp"
#include "runtime/base/units.hpp"
#include "runtime/cluster/agent_link.hpp"
#include "runtime/cluster/planner.hpp"

namespace floret {

/// A file's agents: the connections to them, and what each said last.
class Fleet {
public:
  enum class Surveys { take, skip };

  struct Member {
    Machine machine;
    std::unique_ptr<AgentLink> link;  ///< Null while it is away.
    std::string absence;              ///< Why that is.
    std::vector<Error> refusals;      ///< Why it cannot host some services.
    std::string refused_command;      ///< Its cause.
    int earlier_failed_stops = 0;
  };

  /// Calls all agents at once, and waits for each to answer or fail.
  Fleet(const ClusterFile& cluster, Dial dial, Surveys surveys);

  /// Asks for new reports. True if an agent has come or gone since the last time.
  bool refresh();
  /// Does not wait for them; a later refresh finds those that have answered.
  void call_the_absent();

  /// False if it was not sent. An agent that refuses one keeps its nodes, and is sent no more.
  bool command(const Address& agent, const std::function<void(AgentLink&)>& call);
  void forget_refused_commands();

  const std::vector<Member>& members() const { return members_; }
  std::vector<Machine> machines() const;
  /// Those of the agents' peers, which is where the swarm can be joined.
  std::vector<Address> entrances() const;
  /// The agents that are away or refuse commands, and the nodes that have failed.
  std::vector<std::string> troubles() const;

private:
  Member reach(const AgentEntry& entry, Duration delay) const;
  void admit(std::size_t index, Member member);
  void lose(Member& member, std::string_view cause);
  void drop_other_versions(const Service& service);

  const ClusterFile& cluster_;
  Dial dial_;
  Surveys surveys_;
  bool has_changed_ = false;
  std::vector<Member> members_;
  std::vector<std::future<Member>> calls_;
};

}  // namespace floret
