#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

namespace floret {

/// A part of something scarce, and who has it.
template <class Owner>
struct Holding {
  Owner owner;
  std::size_t amount = 0;
};

/// Which of them should give way: the largest of the owner who has the most in all, and of equals
/// the first. There must be one.
template <class Owner>
std::size_t greediest(const std::vector<Holding<Owner>>& holdings) {
  std::map<Owner, std::size_t> totals;
  for (const auto& [owner, amount] : holdings) totals[owner] += amount;
  const auto greed = [&](const Holding<Owner>& holding) {
    return std::pair(totals.at(holding.owner), holding.amount);
  };
  return std::ranges::max_element(holdings, {}, greed) - holdings.begin();
}

}  // namespace floret
