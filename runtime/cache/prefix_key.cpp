#include "runtime/cache/prefix_key.hpp"

#include <sodium.h>

namespace floret {

Key extend_key(const Key& key, std::span<const std::byte> next) {
  Key link;
  crypto_generichash(link.data(), link.size(), reinterpret_cast<const std::uint8_t*>(next.data()),
                     next.size(), key.data(), key.size());
  return link;
}

}  // namespace floret
