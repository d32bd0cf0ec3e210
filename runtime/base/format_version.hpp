#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/base/error.hpp"

// The versions of stored formats. docs/compatibility.md lists them.
namespace floret {

/// Something that a later release wrote. It is not damaged, so nobody must advise deleting it.
class LaterFormat : public Error {
public:
  LaterFormat(std::string_view what, std::uint64_t found, std::uint64_t newest);
};

/// Throws LaterFormat if `text` starts with a number above `newest`.
void refuse_later_version(std::string_view what, std::string_view text, std::uint64_t newest);

/// The same for a text whose label, such as "floret-peers-1", has a higher number than `label`.
void refuse_later_label(std::string_view what, std::string_view text, std::string_view label);

}  // namespace floret
