#pragma once

#include "client/language_model.hpp"
#include "runtime/speculation/governor.hpp"

namespace floret {

struct DraftCounts {
  int drafted = 0;
  int accepted = 0;
  /// Found wrong. Those that were drafted behind such a one count as neither.
  int rejected = 0;
  int most_steps_in_flight = 1;
};

/// A text that grows a token at a time, and the logits that follow it. With a drafter it feeds
/// guesses at the coming tokens as well, so the logits after a right guess need no further step.
class Continuation {
public:
  /// The session may hold the prompt's first tokens, and no others. No guess goes past `positions`.
  Continuation(LanguageModel& model, InferenceSession& session, std::span<const TokenId> prompt,
               Drafter* drafter, int positions);
  Continuation(const Continuation&) = delete;
  Continuation& operator=(const Continuation&) = delete;
  /// Leaves in the session what it has computed of the text, and no guess.
  ~Continuation();

  /// For the token after the text. They last until `append`.
  std::span<const float> logits();
  /// After `logits`.
  void append(TokenId id);

  const DraftCounts& counts() const { return counts_; }

private:
  int keep_at_most(std::size_t tokens);
  void take_step();
  void send_steps_ahead();
  template <class Admit>
  bool weigh_next_guess(Admit admit);
  void guess_on(std::size_t begin);
  void send(std::size_t begin);
  void receive();

  LanguageModel& model_;
  InferenceSession& session_;
  Drafter* drafter_;
  std::size_t positions_;
  Governor governor_;

  std::vector<TokenId> tokens_;  // The text, and then the guesses that await their verdict.
  std::vector<Grounds> draft_;   // Of those guesses.
  std::deque<int> in_flight_;    // How many rows of logits each step is good for.
  Tensor logits_;                // From the text's last token on, as far as they have come.
  DraftCounts counts_;
};

}  // namespace floret
