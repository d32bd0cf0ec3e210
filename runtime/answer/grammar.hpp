#pragma once

#include <span>
#include <string>

#include "runtime/answer/json_prefix.hpp"

namespace floret {

/// A text that must be one of some openings, a JSON object, and then a closing. Cheap to copy.
class Grammar {
public:
  /// The openings are sorted, and none begins another. They and the closing outlive this.
  explicit Grammar(std::span<const std::string> openings, std::string_view closing = {})
      : openings_(openings), closing_(closing) {}

  bool allows(std::string_view bytes) const { return Grammar(*this).accept(bytes); }
  /// After false it is of no more use.
  bool accept(std::string_view bytes);
  /// True from the object's end on, since nothing is left to choose.
  bool is_complete() const { return object_.is_complete(); }
  /// What has not come of the closing. A token such as `"}}` brings some with the object's end.
  std::string_view rest_of_closing() const { return closing_; }

private:
  std::span<const std::string> openings_;  // Those that fit so far.
  std::size_t matched_ = 0;
  JsonPrefix object_;
  std::string_view closing_;
};

}  // namespace floret
