#pragma once

#include <span>
#include <string>

#include "runtime/answer/json_prefix.hpp"

namespace floret {

/// A text that must be one of some openings, and then a JSON object. Cheap to copy.
class Grammar {
public:
  /// They are sorted, none begins another, and they outlive this.
  explicit Grammar(std::span<const std::string> openings) : openings_(openings) {}

  bool allows(std::string_view bytes) const { return Grammar(*this).accept(bytes); }
  /// After false it is of no more use.
  bool accept(std::string_view bytes);
  bool is_complete() const { return object_.is_complete(); }

private:
  std::span<const std::string> openings_;  // Those that fit so far.
  std::size_t matched_ = 0;
  JsonPrefix object_;
};

}  // namespace floret
