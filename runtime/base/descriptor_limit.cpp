#include "runtime/base/descriptor_limit.hpp"

#include <algorithm>

#include <sys/resource.h>

namespace floret {

void allow_many_descriptors() {
  constexpr rlim_t enough = 65'536;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, enough));
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace floret
