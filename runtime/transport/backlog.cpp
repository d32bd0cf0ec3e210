#include "runtime/transport/backlog.hpp"

#include "runtime/base/greediest.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/units.hpp"

namespace floret {

void trim(std::vector<Backlog> backlogs, std::size_t limit) {
  std::vector<Holding<PeerId>> holdings;
  std::size_t total = 0;
  for (const Backlog& backlog : backlogs) {
    holdings.push_back({backlog.peer, backlog.bytes});
    total += backlog.bytes;
  }
  while (total > limit) {
    const std::size_t worst = greediest(holdings);
    log::info("closed a connection in which {} waited: all together may hold {}",
              format_size(holdings[worst].amount), format_size(limit));
    backlogs[worst].close();
    total -= std::exchange(holdings[worst].amount, 0);
  }
}

}  // namespace floret
