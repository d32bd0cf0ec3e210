#include <cstdio>

#include "apps/commands.hpp"
#include "runtime/base/descriptor_limit.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/base/log_format.hpp"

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
