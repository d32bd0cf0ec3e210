#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/base/error.hpp"

namespace floret {

/// The system would not give a file's bytes, which says nothing against the bytes.
class Unreadable : public Error {
public:
  Unreadable(const std::filesystem::path& file, std::string_view cause)
      : Error(Fault::mistake, fmt::format("cannot read {}: {}", file.string(), cause)) {}
};

}  // namespace floret
