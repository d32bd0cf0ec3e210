#include "runtime/base/environment.hpp"

#include <array>
#include <cstdlib>

#include <unistd.h>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

std::filesystem::path xdg_folder(const char* variable, const char* under_home) {
  if (const auto folder = environment(variable)) return *folder;
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / under_home;
  refuse("neither HOME nor {} is set; set one of them", variable);
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): Floret never sets one
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::filesystem::path state_home() {
  if (const auto home = environment("FLORET_HOME")) return *home;
  return xdg_folder("XDG_STATE_HOME", ".local/state") / "floret";
}

std::filesystem::path cache_home() {
  if (const auto home = environment("FLORET_HOME")) return std::filesystem::path(*home) / "cache";
  return user_cache_folder() / "floret";
}

std::filesystem::path user_cache_folder() { return xdg_folder("XDG_CACHE_HOME", ".cache"); }

}  // namespace floret
