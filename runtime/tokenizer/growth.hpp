#pragma once

#include <algorithm>
#include <cstddef>

#include "runtime/base/error.hpp"
#include "runtime/tokenizer/fragment.hpp"

namespace floret {

/// Steps that each lengthen a text would otherwise multiply it without end. Of real ones, NFKC goes
/// furthest, with 11 times.
inline void check_growth(std::size_t bytes_before, std::size_t bytes_now) {
  constexpr std::size_t factor = 32;
  const std::size_t most = std::min(factor * (bytes_before + 32), max_text_bytes);
  if (bytes_now > most) {
    refuse("the tokenizer's steps grow a text of {} bytes past {}", bytes_before, most);
  }
}

}  // namespace floret
