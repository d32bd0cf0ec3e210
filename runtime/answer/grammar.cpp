#include "runtime/answer/grammar.hpp"

#include <algorithm>

namespace floret {

bool Grammar::accept(std::string_view bytes) {
  for (; !bytes.empty() && matched_ < openings_.front().size(); ++matched_) {
    const auto fitting = std::ranges::equal_range(
        openings_, bytes.substr(0, 1), {},
        [&](std::string_view opening) { return opening.substr(matched_, 1); });
    if (fitting.empty()) return false;
    openings_ = fitting;
    bytes.remove_prefix(1);
  }
  return std::ranges::all_of(bytes, [&](char byte) {
    if (!object_.is_complete() || closing_.empty()) return object_.accept(byte);
    if (byte != closing_.front()) return false;
    closing_.remove_prefix(1);
    return true;
  });
}

}  // namespace floret
