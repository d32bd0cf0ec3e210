#pragma once

#include <memory>
#include <optional>

#include <nlohmann/json.hpp>

#include "runtime/checkpoint/repository.hpp"
#include "runtime/tokenizer/token_range.hpp"
#include "runtime/tokenizer/tokenizer.hpp"

namespace floret {

/// What a chat template is given. All of its text counts as a user's.
struct Conversation {
  nlohmann::ordered_json messages = nlohmann::ordered_json::array();
  nlohmann::ordered_json tools;  ///< Null for none.
  /// Further variables, such as enable_thinking.
  nlohmann::ordered_json variables = nlohmann::ordered_json::object();
  bool add_generation_prompt = true;
};

/// A finished conversation, to train on.
struct Transcript {
  std::vector<TokenId> ids;
  /// In order, each without its header and with its end-of-turn token.
  std::vector<TokenRange> assistant_turns = {};
};

/// A model's own Jinja template, rendered as transformers does. Safe to use from several threads.
class ChatTemplate {
public:
  /// Nothing if the model has none. Refuses a construct that Floret lacks, by name.
  static std::optional<ChatTemplate> find(Repository& repository);

  /// Refuses what the template does, and a rendering that exceeds its limits.
  std::string render(const Conversation& conversation) const;
  /// The tokens of that. Only the template's own text can give special ones.
  std::vector<TokenId> encode(const Conversation& conversation, const Tokenizer& tokenizer) const;
  /// The same without a generation prompt. Turns that start after `limit` tokens may be left out.
  Transcript transcribe(const Conversation& conversation, const Tokenizer& tokenizer,
                        int limit) const;
  /// Of the template that a conversation with tools gets.
  const std::string& source_for_tools() const;

private:
  struct Parsed;
  explicit ChatTemplate(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace floret
