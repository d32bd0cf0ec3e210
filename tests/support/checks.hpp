#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include <doctest/doctest.h>

#include "runtime/base/error.hpp"

namespace floret::test {

/// Checks that `action` throws an Error of this kind, whose message mentions `naming`.
template <class Action>
void check_fails(Fault fault, std::string_view naming, Action action) {
  try {
    action();
    FAIL_CHECK("no error; expected one naming: " << std::string(naming));
  } catch (const Error& error) {
    const std::string message = error.what();
    CAPTURE(message);
    CHECK(error.fault() == fault);
    CHECK_MESSAGE(message.find(naming) != std::string::npos, "expected: " << std::string(naming));
  }
}

class TemporaryFolder {
public:
  TemporaryFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "floret-XXXXXX";
    REQUIRE(mkdtemp(pattern.data()) != nullptr);
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

private:
  std::filesystem::path path_;
};

}  // namespace floret::test
