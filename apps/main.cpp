#include <cstdio>

#include <sys/resource.h>

#include "apps/commands.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/base/log_format.hpp"

namespace floret {
namespace {

// Each connection takes four descriptors, and the usual soft limit is 1024.
void allow_many_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

}  // namespace floret

int main(int argc, char** argv) {
  try {
    floret::log::check_format();
    floret::allow_many_descriptors();
    floret::parse_command_line(argc, argv)();
    return 0;
  } catch (const std::exception& error) {
    if (floret::log::is_json()) {
      std::fprintf(stderr, "%s\n", floret::log::as_json("error", error.what()).c_str());
    } else {
      std::fprintf(stderr, "floret: %s\n", error.what());
    }
    return floret::as_error(error).fault() == floret::Fault::mistake ? 2 : 1;
  }
}
