#pragma once

#include <span>

#include "runtime/base/error.hpp"
#include "runtime/model/model_shape.hpp"

namespace floret {

/// Refuses a prompt of no tokens, and an id outside the vocabulary.
inline void check_token_ids(std::span<const TokenId> prompt, int vocab_size) {
  if (prompt.empty()) refuse("the prompt has no tokens");
  for (const TokenId id : prompt) {
    if (id < 0 || id >= vocab_size) {
      refuse("token id {} is outside the vocabulary of {} tokens", id, vocab_size);
    }
  }
}

}  // namespace floret
