#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace floret {

/// One line of training data. A plain text is all completion.
struct Passage {
  std::size_t line = 0;
  std::string prompt;
  std::string completion;
};

/// Reads JSON Lines of "text", or of "prompt" and "completion", as an editor or a script saved
/// them. Refuses a file without any, and bad lines by their numbers.
std::vector<Passage> parse_passages(std::string_view bytes, std::string_view source);

}  // namespace floret
