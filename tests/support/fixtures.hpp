#pragma once

#include <filesystem>
#include <string_view>

#include <doctest/doctest.h>

#include "runtime/base/environment.hpp"

namespace floret::test {

/// The folder of a checkpoint that tests/support/make_checkpoints.py wrote.
inline std::filesystem::path fixture(std::string_view name) {
  auto folder = std::filesystem::path(environment("FLORET_FIXTURES").value_or("")) / name;
  REQUIRE_MESSAGE(std::filesystem::exists(folder / "config.json"),
                  "set FLORET_FIXTURES to the output of tests/support/make_checkpoints.py");
  return folder;
}

}  // namespace floret::test
