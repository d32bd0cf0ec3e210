#pragma once

#include <optional>
#include <span>

#include "runtime/model/model_shape.hpp"

namespace floret {

/// The grounds for a guess. The governor learns how often each kind turns out right.
enum class Grounds { slight, weak, fair, strong, overwhelming };

/// Guesses how a text goes on. A wrong guess costs time, and changes no result.
class Drafter {
public:
  virtual ~Drafter() = default;

  /// What a guess at the next token would rest on, if there can be one. Cheap.
  virtual std::optional<Grounds> grounds(std::span<const TokenId> text) const = 0;
  /// Only for a text that has grounds.
  virtual TokenId guess(std::span<const TokenId> text) = 0;
  /// Does the work on a text that would otherwise slow the next guess.
  virtual void catch_up(std::span<const TokenId> /*text*/) {}
};

}  // namespace floret
