#pragma once

#include <cstdlib>
#include <optional>

#include "runtime/base/environment.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {

/// Sets or unsets an environment variable for a while. No other thread may be running.
class Variable {
public:
  Variable(const char* name, const std::optional<std::string>& value)
      : name_(name), before_(environment(name)) {
    set(value);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { set(before_); }

private:
  void set(const std::optional<std::string>& value) const {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): cases run one at a time
    value ? setenv(name_, value->c_str(), 1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> before_;
};

/// Keeps a case away from the user's own keys and peers.
struct PrivateHome : TemporaryFolder {
  Variable home{"FLORET_HOME", path()};
  Variable join{"FLORET_JOIN", std::nullopt};
};

}  // namespace floret::test
