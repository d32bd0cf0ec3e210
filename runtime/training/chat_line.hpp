#pragma once

#include <string_view>

#include "runtime/chat/chat_template.hpp"

namespace floret {

/// The "messages" and "tools" of a line that is a valid JSON object, in the form that templates
/// expect. Refuses what could not be trained on as it was meant.
Conversation read_chat_line(std::string_view line);

}  // namespace floret
