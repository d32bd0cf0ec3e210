#pragma once

#include <memory>
#include <string>
#include <string_view>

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
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace floret
