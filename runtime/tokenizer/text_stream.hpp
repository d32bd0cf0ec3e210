#pragma once

#include <span>
#include <string>

#include "runtime/tokenizer/tokenizer.hpp"

namespace floret {

/// Turns the tokens that continue a prompt into text, as they come. Every piece is valid UTF-8.
class TextStream {
public:
  TextStream(Tokenizer tokenizer, std::span<const TokenId> prompt);

  /// The text that this token completes. Part of a character is held back.
  std::string push(TokenId id);
  /// What was held back, with U+FFFD for a character that never ended.
  std::string finish();

private:
  std::string without_prompt(std::string text);

  Tokenizer tokenizer_;
  Decoder decoder_;
  std::string held_prompt_;  ///< The end of the prompt's text, which the decoder has yet to give.
};

}  // namespace floret
