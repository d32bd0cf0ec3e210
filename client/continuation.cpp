#include "client/continuation.hpp"

#include <algorithm>

namespace floret {
namespace {

// Nodes take a step of this many tokens for decoding, and put it ahead of prompts.
constexpr std::size_t longest_step = 16;
constexpr std::size_t most_steps_in_flight = 4;

}  // namespace

Continuation::Continuation(LanguageModel& model, InferenceSession& session,
                           std::span<const TokenId> prompt, Drafter* drafter, int positions)
    : model_(model),
      session_(session),
      drafter_(drafter),
      positions_(positions),
      tokens_(prompt.begin(), prompt.end()),
      in_flight_{1} {
  // The last token's output is needed, and a session keeps none.
  const int held = keep_at_most(prompt.size() - 1);
  model_.send(session_, prompt.subspan(held));
  if (drafter_) drafter_->catch_up(prompt);
  ++model_.continuations();
}

Continuation::~Continuation() {
  --model_.continuations();
  keep_at_most(tokens_.size() - draft_.size());
}

int Continuation::keep_at_most(std::size_t tokens) {
  session_.forget_sent();
  const int kept = std::min(model_.tokens_in(session_), static_cast<int>(tokens));
  model_.rewind(session_, kept);
  return kept;
}

std::span<const float> Continuation::logits() {
  if (logits_.size(0) == 0 && in_flight_.empty()) take_step();
  if (logits_.size(0) == 0) receive();
  return logits_.floats().first(logits_.size(1));
}

void Continuation::append(TokenId id) {
  const std::size_t length = tokens_.size() - draft_.size();
  if (!draft_.empty()) {
    const bool was_right = tokens_[length] == id;
    governor_.note_verdict(draft_.front(), was_right);
    ++(was_right ? counts_.accepted : counts_.rejected);
    if (was_right) {
      draft_.erase(draft_.begin());
      logits_ = logits_.slice(1, logits_.size(0));
      return;
    }
  }
  model_.rewind(session_, static_cast<int>(length));
  tokens_.resize(length);
  tokens_.push_back(id);
  draft_.clear();
  in_flight_.clear();
  logits_ = {};
}

/// The text's last token, and the guesses behind it.
void Continuation::take_step() {
  const std::size_t begin = tokens_.size() - 1;
  governor_.note_travel(session_.travel_time());
  governor_.note_company(model_.continuations());
  const bool is_guessing = weigh_next_guess([&] { return governor_.admits(draft_); });
  if (is_guessing) {
    const Time before = Clock::now();
    drafter_->catch_up(tokens_);
    governor_.note_catching_up(Clock::now() - before);
  }

  const Time start = Clock::now();
  if (is_guessing) guess_on(begin);
  const auto guesses = static_cast<int>(draft_.size());
  send(begin);
  receive();
  governor_.note_step(guesses, Clock::now() - start);
}

void Continuation::send_steps_ahead() {
  while (in_flight_.size() < most_steps_in_flight &&
         weigh_next_guess([&] { return governor_.admits_step_ahead(draft_); })) {
    const std::size_t begin = tokens_.size();
    guess_on(begin);
    send(begin);
  }
}

/// Adds the grounds for one more guess to the draft, if there are any and they are admitted.
template <class Admit>
bool Continuation::weigh_next_guess(Admit admit) {
  if (!drafter_ || tokens_.size() >= positions_) return false;
  const auto grounds = drafter_->grounds(tokens_);
  if (!grounds) return false;
  draft_.push_back(*grounds);
  if (admit()) return true;
  draft_.pop_back();
  return false;
}

/// Makes the guess that was just admitted, and as many more as the step from `begin` should take.
void Continuation::guess_on(std::size_t begin) {
  do {
    tokens_.push_back(drafter_->guess(tokens_));
    ++counts_.drafted;
  } while (tokens_.size() - begin < longest_step &&
           weigh_next_guess([&] { return governor_.admits(draft_); }));
}

void Continuation::send(std::size_t begin) {
  model_.send(session_, std::span(tokens_).subspan(begin));
  in_flight_.push_back(static_cast<int>(tokens_.size() - begin));
  counts_.most_steps_in_flight =
      std::max(counts_.most_steps_in_flight, static_cast<int>(in_flight_.size()));
}

void Continuation::receive() {
  if (!draft_.empty()) send_steps_ahead();
  logits_ = model_.receive_logits(session_, in_flight_.front());
  in_flight_.pop_front();
}

}  // namespace floret
