#pragma once

#include <optional>

#include "runtime/wire/message.hpp"

namespace floret {

/// What to send instead of an answer to this message, or of the message itself, if anyone waits.
inline std::optional<Message> refusal_of(RequestId id, const Body& body, const Failure& cause) {
  if (const auto* step = std::get_if<Step>(&body)) {
    return Message{0, SessionEnded{step->session, cause}};
  }
  if (const auto* done = std::get_if<StepDone>(&body)) {
    return Message{0, SessionEnded{done->session, cause}};
  }
  if (id == 0) return std::nullopt;
  return Message{id, cause};
}

}  // namespace floret
