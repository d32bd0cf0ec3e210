#pragma once

#include "runtime/base/files.hpp"
#include "runtime/base/version.hpp"
#include "tests/support/checks.hpp"

// What a release does with a file of format 23.
namespace floret::test {

/// It names both versions, and does not call the file damaged.
template <class Action>
void check_refused_as_later(Action action) {
  std::string message;
  try {
    action();
  } catch (const Error& error) {
    message = error.what();
  }
  CAPTURE(message);
  CHECK(message.ends_with(fmt::format(
      " has format version 23, and Floret {} reads up to version 1; use a later release",
      release_version())));
  CHECK(message.find("delete") == std::string::npos);
  CHECK(message.find("damaged") == std::string::npos);
}

/// With `ours` replaced by `later` in it, the file is refused and left as it is.
template <class Open>
void check_later(const std::filesystem::path& file, std::string_view ours, std::string_view later,
                 Open open) {
  const std::string before = read_file(file);
  const std::string edited = std::string(before).replace(before.find(ours), ours.size(), later);
  write_file(file, edited);
  check_refused_as_later([&] { open(file); });
  CHECK(read_file(file) == edited);
  write_file(file, before);
}

}  // namespace floret::test
