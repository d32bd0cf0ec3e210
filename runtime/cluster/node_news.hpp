#pragma once

#include "runtime/base/units.hpp"
#include "runtime/cluster/planner.hpp"

namespace floret {

/// As "blocks 0:10 of gpt2".
std::string describe(const NodeOrder& order);
/// As "3 of 10 loaded".
std::string describe_condition(const NodeReport& node);

/// Logs a line for each node that has got further, or is gone, and now and then for those that
/// are waited for.
class NodeNews {
public:
  static constexpr Duration reminder_period = std::chrono::seconds(30);

  explicit NodeNews(std::span<const Machine> machines) : told_(gather(machines)) {}

  void tell(std::span<const Machine> machines);
  bool awaits_any() const;
  /// Fails, naming the nodes that are waited for, if there has been no news for that long.
  void check_not_stalled(Duration timeout) const;

private:
  struct Line {
    std::string subject;
    std::string condition;
    bool is_awaited = false;

    bool operator==(const Line&) const = default;
  };
  using Lines = std::map<std::pair<Address, std::string>, Line>;

  static Lines gather(std::span<const Machine> machines);

  Lines told_;
  Time reminded_ = Clock::now();
  Time last_news_ = Clock::now();
};

}  // namespace floret
