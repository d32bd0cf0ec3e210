#pragma once

#include "runtime/cluster/planner.hpp"

namespace floret {

/// As "blocks 0:10 of gpt2".
std::string describe(const NodeOrder& order);
/// As "3 of 10 loaded".
std::string describe_condition(const NodeReport& node);

/// Logs a line for each node that has got further, or is gone.
class NodeNews {
public:
  explicit NodeNews(std::span<const Machine> machines) : told_(gather(machines)) {}

  void tell(std::span<const Machine> machines);

private:
  struct Line {
    std::string subject;
    std::string condition;
  };
  using Lines = std::map<std::pair<Address, std::string>, Line>;

  static Lines gather(std::span<const Machine> machines);

  Lines told_;
};

}  // namespace floret
