#include "apps/chat/dialogue.hpp"

#include <algorithm>

#include "runtime/base/contains.hpp"
#include "runtime/tokenizer/text_stream.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {

Dialogue::Dialogue(LanguageModel& model, ChatTemplate chat_template, Tokenizer tokenizer,
                   GenerationOptions options, std::optional<std::string> system)
    : model_(model),
      template_(std::move(chat_template)),
      tokenizer_(std::move(tokenizer)),
      options_(std::move(options)),
      system_(std::move(system)) {
  if (system_) utf8::check(*system_, "the system message");
  model_.check_prompt(encode({}, "?"));
}

Dialogue::Turn Dialogue::ask(const std::string& question, const std::stop_token& stop,
                             const OnText& on_text) {
  utf8::check(question, "the message");
  Turn turn;
  const std::vector<TokenId> prompt = fit(question, turn.forgotten);
  std::string answer;
  const auto add = [&](const std::string& piece) {
    answer += piece;
    on_text(piece);
  };
  TextStream stream(tokenizer_, {});
  bool has_begun = false;
  try {
    const Generation result =
        generate(model_, session_for(prompt, stop), prompt, options_, [&](const NewToken& token) {
          has_begun = true;
          tokens_.push_back(token.id);
          if (!contains(options_.end_tokens, token.id)) add(stream.push(token.id));
        });
    if (!result.stopped) {
      const bool is_at_limit = std::ssize(result.ids) == options_.max_new_tokens;
      turn.ending = is_at_limit ? Turn::Ending::out_of_tokens : Turn::Ending::out_of_context;
    }
    add(stream.finish());
  } catch (const Error&) {
    turn.ending = Turn::Ending::stopped;
    if (!stop.stop_requested() || !has_begun) {
      // That ends a prompt's work on the nodes, and frees the next turn to take any route.
      session_.reset();
      if (!stop.stop_requested()) throw;
      return {turn.ending};
    }
  }
  exchanges_.erase(exchanges_.begin(), exchanges_.begin() + turn.forgotten);
  exchanges_.push_back({question, std::move(answer)});
  ++options_.sampling.seed;
  return turn;
}

void Dialogue::clear() {
  exchanges_.clear();
  session_.reset();
}

std::vector<TokenId> Dialogue::encode(std::span<const Exchange> past,
                                      const std::string& question) const {
  Conversation conversation;
  const auto add = [&](const char* role, const std::string& content) {
    conversation.messages.push_back({{"role", role}, {"content", content}});
  };
  if (system_) add("system", *system_);
  for (const Exchange& exchange : past) {
    add("user", exchange.question);
    add("assistant", exchange.answer);
  }
  add("user", question);
  return template_.encode(conversation, tokenizer_);
}

/// The prompt, without the oldest exchanges if they leave no room for an answer.
std::vector<TokenId> Dialogue::fit(const std::string& question, int& forgotten) const {
  const int context = model_.context_length();
  std::vector<TokenId> prompt = encode(exchanges_, question);
  if (std::ssize(prompt) + std::min(options_.max_new_tokens, context / 8) <= context) return prompt;
  // All that is left must be computed again, so this makes room for several turns.
  while (forgotten < std::ssize(exchanges_) && std::ssize(prompt) > context / 2) {
    prompt = encode(std::span(exchanges_).subspan(++forgotten), question);
  }
  if (std::ssize(prompt) > context) {
    refuse("the message is too long: its prompt has {} tokens, and the model's context holds {}",
           prompt.size(), context);
  }
  return prompt;
}

// A template may rewrite earlier turns, and an answer's text may not give the tokens that made it.
InferenceSession& Dialogue::session_for(std::span<const TokenId> prompt,
                                        const std::stop_token& stop) {
  if (!session_) {
    session_.emplace(model_.open_session(
        {.reserve = positions_to_reserve(model_, prompt, options_), .stop = stop}));
  }
  InferenceSession& session = *session_;
  session.set_stop(stop);
  const auto common = static_cast<int>(std::ranges::mismatch(prompt, tokens_).in1 - prompt.begin());
  model_.rewind(session, std::min(common, model_.tokens_in(session)));
  tokens_.assign(prompt.begin(), prompt.end());
  return session;
}

}  // namespace floret
