#pragma once

#include <memory>
#include <string>
#include <string_view>

struct crypto_generichash_blake2b_state;

namespace floret {

/// A 128-bit BLAKE2b digest of a list of fields. Models' digests rest on how it frames them.
class Hasher {
public:
  Hasher();
  ~Hasher();

  void add(std::string_view field);
  /// In hex.
  std::string finish();

private:
  std::unique_ptr<crypto_generichash_blake2b_state> state_;
};

}  // namespace floret
