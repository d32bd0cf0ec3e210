#include "apps/console.hpp"

#include <cstdio>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"

namespace floret {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail(Fault::internal, "cannot write the output: {}", system_error_text());
  }
}

void print_json(const nlohmann::ordered_json& value) { print(value.dump() + "\n"); }

std::string read_standard_input() { return read_all(STDIN_FILENO, "the standard input"); }

}  // namespace floret
