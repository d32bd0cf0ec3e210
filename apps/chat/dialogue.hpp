#pragma once

#include "client/generation.hpp"
#include "runtime/chat/chat_template.hpp"

namespace floret {

/// A conversation with a model, on one session that is kept from turn to turn.
class Dialogue {
public:
  struct Turn {
    enum class Ending { whole, stopped, out_of_tokens, out_of_context };

    Ending ending = Ending::whole;
    /// How many of the oldest questions, with their answers, had to make room for it.
    int forgotten = 0;
  };
  using OnText = std::function<void(std::string_view)>;

  /// Refuses a system message that the template or the context cannot take.
  Dialogue(LanguageModel& model, ChatTemplate chat_template, Tokenizer tokenizer,
           GenerationOptions options, std::optional<std::string> system);

  /// An answer that was stopped is kept as far as it came. If it throws, or is stopped before the
  /// first token, the conversation is as it was.
  Turn ask(const std::string& question, const std::stop_token& stop, const OnText& on_text);
  /// Keeps the system message.
  void clear();

private:
  struct Exchange {
    std::string question;
    std::string answer;
  };

  std::vector<TokenId> encode(std::span<const Exchange> past, const std::string& question) const;
  std::vector<TokenId> fit(const std::string& question, int& forgotten) const;
  InferenceSession& session_for(std::span<const TokenId> prompt, const std::stop_token& stop);

  LanguageModel& model_;
  ChatTemplate template_;
  Tokenizer tokenizer_;
  GenerationOptions options_;
  std::optional<std::string> system_;
  std::vector<Exchange> exchanges_;

  std::optional<InferenceSession> session_;
  std::vector<TokenId> tokens_;  // The session holds the first of these.
};

}  // namespace floret
