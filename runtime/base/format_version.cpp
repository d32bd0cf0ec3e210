#include "runtime/base/format_version.hpp"

#include "runtime/base/numbers.hpp"
#include "runtime/base/version.hpp"

namespace floret {
namespace {

/// 0 if there is none.
std::uint64_t version_in(std::string_view text) {
  return leading_number<std::uint64_t>(text).value_or(0);
}

}  // namespace

LaterFormat::LaterFormat(std::string_view what, std::uint64_t found, std::uint64_t newest)
    : Error(Fault::mistake,
            fmt::format("{} has format version {}, and Floret {} reads up to version {}; use a "
                        "later release",
                        what, found, release_version(), newest)) {}

void refuse_later_version(std::string_view what, std::string_view text, std::uint64_t newest) {
  if (const std::uint64_t found = version_in(text); found > newest) {
    throw LaterFormat(what, found, newest);
  }
}

void refuse_later_label(std::string_view what, std::string_view text, std::string_view label) {
  const std::string_view name = label.substr(0, label.find_first_of("0123456789"));
  if (!text.starts_with(name)) return;
  refuse_later_version(what, text.substr(name.size()), version_in(label.substr(name.size())));
}

}  // namespace floret
