#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace floret {

/// How many bytes at the end of `text` could be the start of `marker`, short of all of it.
std::size_t partial_match(std::string_view text, std::string_view marker);

/// Passes a text on, piece by piece, up to the first of some strings.
class StopStrings {
public:
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// What is now known to come before any of them.
  std::string push(std::string_view piece);
  /// What was held back.
  std::string finish();
  bool has_stopped() const { return has_stopped_; }

private:
  std::vector<std::string> stops_;
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace floret
