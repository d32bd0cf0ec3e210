#pragma once

#include <functional>

#include "client/continuation.hpp"
#include "client/sampler.hpp"
#include "runtime/speculation/text_lookup.hpp"

namespace floret {

struct GenerationOptions {
  int max_new_tokens = 128;
  Sampling sampling;
  /// Any of these ends the text, and is its last token.
  std::vector<TokenId> end_tokens;
  /// For speculation, which changes no result. Null switches it off.
  std::shared_ptr<Drafter> drafter = std::make_shared<TextLookup>();
  /// Optional. Which tokens may come next; some must.
  std::function<bool(TokenId)> allows;
  /// Optional. Asked after each token has been handed over, and ends the text if true.
  std::function<bool()> is_complete;

  void check() const;
};

struct NewToken {
  TokenId id = 0;
  std::span<const float> logits;  ///< What it was drawn from.
  bool is_last = false;
};

struct Generation {
  std::vector<TokenId> ids;
  /// By an end token or is_complete, rather than by max_new_tokens or the model's context.
  bool stopped = false;
  Duration first_token{};
  /// After the first.
  double tokens_per_second = 0;
  std::vector<Leg> route;
  int recoveries = 0;
  bool exact = true;
  DraftCounts speculation;
};

Generation generate(LanguageModel& model, std::span<const TokenId> prompt,
                    const GenerationOptions& options,
                    const std::function<void(const NewToken&)>& on_token);

/// The positions that a session should reserve for that.
int positions_to_reserve(const LanguageModel& model, std::span<const TokenId> prompt,
                         const GenerationOptions& options);

/// In a session that holds the prompt's first tokens, or none. Afterwards it holds the prompt and
/// the new tokens but the last; after an error, the first `model.tokens_in(session)` of those.
Generation generate(LanguageModel& model, InferenceSession& session,
                    std::span<const TokenId> prompt, const GenerationOptions& options,
                    const std::function<void(const NewToken&)>& on_token);

struct Score {
  double perplexity = 0;
  std::size_t tokens = 0;  ///< Those that were predicted.
};

/// Cuts the text into windows that do not overlap. The first token of each is only context.
Score score(LanguageModel& model, std::span<const TokenId> text, int window);

}  // namespace floret
