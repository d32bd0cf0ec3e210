#include "client/generation.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/base/contains.hpp"
#include "runtime/base/log.hpp"

namespace floret {
namespace {

// A long answer grows past this while there is room, rather than claiming it all at the start.
constexpr int most_tokens_reserved_ahead = 512;
// Each row of logits is as wide as the vocabulary.
constexpr std::int64_t rows_scored_at_once = 64;

// The last new token is never fed back, so it needs no position.
int steps_after(std::span<const TokenId> prompt, const LanguageModel& model,
                const GenerationOptions& options) {
  return std::min(options.max_new_tokens - 1,
                  model.context_length() - static_cast<int>(prompt.size()));
}

}  // namespace

void GenerationOptions::check() const {
  if (max_new_tokens < 1) refuse("max-new-tokens must be 1 or more, not {}", max_new_tokens);
  sampling.check();
}

Generation generate(LanguageModel& model, std::span<const TokenId> prompt,
                    const GenerationOptions& options,
                    const std::function<void(const NewToken&)>& on_token) {
  model.check_prompt(prompt);
  options.check();
  InferenceSession session =
      model.open_session({.reserve = positions_to_reserve(model, prompt, options)});
  return generate(model, session, prompt, options, on_token);
}

int positions_to_reserve(const LanguageModel& model, std::span<const TokenId> prompt,
                         const GenerationOptions& options) {
  return static_cast<int>(prompt.size()) +
         std::min(steps_after(prompt, model, options), most_tokens_reserved_ahead);
}

Generation generate(LanguageModel& model, InferenceSession& session,
                    std::span<const TokenId> prompt, const GenerationOptions& options,
                    const std::function<void(const NewToken&)>& on_token) {
  model.check_prompt(prompt);
  options.check();
  Sampler sampler(options.sampling);
  const int steps = steps_after(prompt, model, options);
  Drafter* drafter = options.drafter.get();
  if (drafter && !model.ignores_chunking(session)) {
    log::info("speculation is off: with the LibTorch kernels it would change the answer");
    drafter = nullptr;
  }

  Generation result;
  const Time start = Clock::now();
  Continuation text(model, session, prompt, drafter, static_cast<int>(prompt.size()) + steps);
  for (int step = 0;; ++step) {
    const std::span<const float> logits = text.logits();
    const TokenId id = result.ids.emplace_back(sampler.draw(logits, options.allows));
    const Duration elapsed = Clock::now() - start;
    if (step == 0) result.first_token = elapsed;
    if (step > 0) result.tokens_per_second = step / to_seconds(elapsed - result.first_token);
    result.stopped = contains(options.end_tokens, id);
    const bool is_last = result.stopped || step == steps;
    on_token({id, logits, is_last});
    result.stopped = result.stopped || (options.is_complete && options.is_complete());
    if (is_last || result.stopped) break;
    text.append(id);
  }
  result.route = session.route();
  result.recoveries = session.recoveries();
  result.exact = session.is_exact();
  result.speculation = text.counts();
  return result;
}

Score score(LanguageModel& model, std::span<const TokenId> text, int window) {
  if (text.size() < 2) refuse("a text needs 2 tokens to be scored, and this has {}", text.size());
  if (window < 2 || window > model.context_length()) {
    refuse("the window must be from 2 tokens to the model's context of {}, not {}",
           model.context_length(), window);
  }
  const std::size_t size = std::min<std::size_t>(window, text.size());
  InferenceSession session = model.open_session({.reserve = static_cast<int>(size)});
  double surprise = 0;
  std::size_t predicted = 0;
  for (std::size_t first = 0; first + 1 < text.size(); first += size) {
    const auto part = text.subspan(first, std::min(size, text.size() - first));
    model.check_prompt(part);
    model.rewind(session, 0);
    const Tensor hidden = model.feed(session, part.first(part.size() - 1));
    for (std::int64_t row = 0; row < hidden.size(0); row += rows_scored_at_once) {
      const Tensor logits =
          model.logits(hidden.slice(row, std::min(row + rows_scored_at_once, hidden.size(0))));
      for (std::int64_t i = 0; i < logits.size(0); ++i) {
        surprise -= log_probability(logits.slice(i, i + 1).floats(), part[row + i + 1]);
      }
    }
    predicted += part.size() - 1;
  }
  return {std::exp(surprise / static_cast<double>(predicted)), predicted};
}

}  // namespace floret
