#pragma once

#include <span>
#include <string_view>

#include "runtime/net/keys.hpp"

namespace floret {

/// One link of a hash chain: a key for all that `key` stands for, followed by `next`.
Key extend_key(const Key& key, std::span<const std::byte> next);

inline Key extend_key(const Key& key, std::string_view next) {
  return extend_key(key, std::as_bytes(std::span(next)));
}

}  // namespace floret
