#pragma once

#include <functional>

#include "runtime/chat/chat_template.hpp"
#include "runtime/chat/jinja/interpreter.hpp"

namespace floret {

/// Runs a template on a list of messages, with or without the generation prompt.
using Renderer = std::function<jinja::Rendering(const jinja::Value& messages, bool prompt)>;

/// Finds the assistant's turns in the rendering of all the messages, up to `limit` tokens.
/// Renderings of fewer messages cannot show them: some templates rewrite earlier turns.
Transcript make_transcript(const jinja::Value& messages, const Renderer& render,
                           const Tokenizer& tokenizer, int limit);

}  // namespace floret
