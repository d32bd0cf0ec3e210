#include "runtime/base/priority.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

namespace floret {

// On Linux both settings belong to a thread. If a sandbox refuses them, the work is only less
// polite.
void work_in_background() {
  constexpr int niceness = 5;
  const sched_param plain{};
  sched_setscheduler(0, SCHED_BATCH, &plain);
  setpriority(PRIO_PROCESS, static_cast<id_t>(gettid()), niceness);
}

}  // namespace floret
