#include "runtime/answer/stop_strings.hpp"

#include <algorithm>
#include <utility>

namespace floret {

std::size_t partial_match(std::string_view text, std::string_view marker) {
  std::size_t size = std::min(text.size(), marker.size() - 1);
  while (size > 0 && !text.ends_with(marker.substr(0, size))) --size;
  return size;
}

std::string StopStrings::push(std::string_view piece) {
  if (has_stopped_) return {};
  held_ += piece;
  std::size_t first_stop = std::string::npos;
  std::size_t doubtful = 0;
  for (const std::string& stop : stops_) {
    first_stop = std::min(first_stop, held_.find(stop));
    doubtful = std::max(doubtful, partial_match(held_, stop));
  }
  has_stopped_ = first_stop != std::string::npos;
  std::string settled = held_.substr(0, has_stopped_ ? first_stop : held_.size() - doubtful);
  held_.erase(0, has_stopped_ ? held_.size() : settled.size());
  return settled;
}

std::string StopStrings::finish() { return std::exchange(held_, {}); }

}  // namespace floret
