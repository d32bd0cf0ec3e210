#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace floret {

struct Conversation;

/// One line of training data: a conversation, or else two texts. A plain text is all completion.
struct Passage {
  std::size_t line = 0;
  std::string prompt;
  std::string completion;
  std::shared_ptr<const Conversation> conversation = nullptr;
};

/// Reads JSON Lines of "text", of "prompt" and "completion", or of "messages", as an editor or a
/// script saved them. Refuses a file without any, and bad lines by their numbers.
std::vector<Passage> parse_passages(std::string_view bytes, std::string_view source);

}  // namespace floret
