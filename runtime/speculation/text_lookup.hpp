#pragma once

#include "runtime/speculation/drafter.hpp"

namespace floret {

/// Finds the longest ending of the text that it has had before, and guesses what followed it last
/// time. It keeps nothing, so any number of threads may use one.
class TextLookup final : public Drafter {
public:
  std::optional<Grounds> grounds(std::span<const TokenId> text) const override;
  TokenId guess(std::span<const TokenId> text) override;
};

}  // namespace floret
