#pragma once

#include <optional>
#include <string_view>

#include "runtime/wire/record.hpp"

namespace floret {

/// A record from the DHT. Every protocol writes it alike, so that a mismatch can be named.
struct Announcement {
  NodeRecord record;
  std::uint16_t protocol = 0;
};

/// Nothing for one that is malformed or forged.
std::optional<Announcement> verify_announcement(std::string_view bytes);

}  // namespace floret
