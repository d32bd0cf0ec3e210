#pragma once

#include <functional>
#include <vector>

#include "runtime/net/keys.hpp"

namespace floret {

/// The bytes that wait in one connection, unsent or unread.
struct Backlog {
  PeerId peer{};
  std::size_t bytes = 0;
  std::function<void()> close;
};

/// Closes the greediest peers' connections until the rest hold no more than `limit` together.
void trim(std::vector<Backlog> backlogs, std::size_t limit);

}  // namespace floret
