#include "apps/api/choice.hpp"

#include "apps/routes.hpp"
#include "runtime/answer/grammar.hpp"
#include "runtime/answer/stop_strings.hpp"
#include "runtime/base/contains.hpp"
#include "runtime/tokenizer/text_stream.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret::api {
namespace {

/// Makes pieces of tokens: they become text, which ends at a stop string and may hold calls.
class Transcriber {
public:
  Transcriber(const CompletionRequest& request, std::span<const TokenId> prompt)
      : request_(request),
        language_(*request.served.language),
        // A chat's answer is a text of its own, with no space before its first word.
        text_(language_.tokenizer, request.kind == CompletionKind::chat ? prompt.first(0) : prompt),
        stops_(request.stops) {
    if (!request.openings.empty()) grammar_.emplace(request.openings, request.closing);
    if (request.tools) calls_.emplace(request.tools->format, request.tools->names);
  }

  bool allows(TokenId id) const {
    const std::string& bytes = language_.token_bytes[id];
    return !grammar_ || (!bytes.empty() && grammar_->allows(bytes) && !is_end(id));
  }

  bool is_complete() const {
    return stops_.has_stopped() || (grammar_ && grammar_->is_complete()) || has_enough_calls();
  }

  Piece take(const NewToken& token) {
    if (is_end(token.id)) return {};
    std::string text = text_.push(token.id);
    if (calls_ && language_.silent_tags.contains(token.id))
      text += language_.silent_tags.at(token.id);
    if (grammar_) grammar_->accept(language_.token_bytes[token.id]);
    if (grammar_ && grammar_->is_complete()) text += grammar_->rest_of_closing();
    Piece piece = sort_out(stops_.push(text));
    if (request_.top_logprobs) piece.tokens.push_back(score(token, *request_.top_logprobs));
    characters_ += text.size() - std::ranges::count_if(text, utf8::is_continuation);
    return piece;
  }

  Piece finish(bool stopped) {
    std::string rest = stops_.push(text_.finish());
    Piece piece = sort_out(rest + stops_.finish());
    if (calls_ && !has_enough_calls()) piece.append(piece_of(calls_->finish()));
    piece.finish_reason = "length";
    if (stopped) piece.finish_reason = calls_made_ > 0 ? "tool_calls" : "stop";
    return piece;
  }

private:
  bool is_end(TokenId id) const { return contains(request_.generation.end_tokens, id); }

  bool has_enough_calls() const {
    return calls_made_ > 0 && request_.tools && !request_.tools->allows_several;
  }

  Piece sort_out(const std::string& text) {
    return calls_ ? piece_of(calls_->push(text)) : Piece{text};
  }

  Piece piece_of(ToolCallReader::Parts parts) {
    Piece piece{std::move(parts.text)};
    for (ToolCall& call : parts.calls) {
      if (has_enough_calls()) break;
      piece.calls.push_back(std::move(call));
      ++calls_made_;
    }
    return piece;
  }

  ScoredToken score(const NewToken& token, int alternatives) const {
    const double total = log_sum_exp(token.logits);
    ScoredToken scored{.drawn = {token.id, token.logits[token.id] - total}, .offset = characters_};
    for (const TokenId id : likeliest(token.logits, alternatives)) {
      scored.top.push_back({id, token.logits[id] - total});
    }
    return scored;
  }

  const CompletionRequest& request_;
  const Language& language_;
  TextStream text_;
  StopStrings stops_;
  std::optional<Grammar> grammar_;
  std::optional<ToolCallReader> calls_;
  int calls_made_ = 0;
  std::size_t characters_ = 0;
};

Json journey_of(const InferenceSession& session) {
  const auto in_ms = [](Duration time) { return std::round(to_seconds(time) * 1e5) / 100; };
  const auto times = session.step_times();
  Json route = route_as_json(session.route());
  for (std::size_t i = 0; i < route.size(); ++i) route[i]["ms"] = in_ms(times.nodes.at(i));
  return {{"route", route},
          {"network_ms", in_ms(times.network)},
          {"recoveries", session.recoveries()},
          {"exact", session.is_exact()}};
}

}  // namespace

void Piece::append(Piece more) {
  text += more.text;
  std::ranges::move(more.calls, std::back_inserter(calls));
  std::ranges::move(more.tokens, std::back_inserter(tokens));
  finish_reason = std::move(more.finish_reason);
  if (!more.journey.is_null()) journey = std::move(more.journey);
}

Usage run_choice(const CompletionRequest& request, int index, SessionOptions session_options,
                 const ChoiceEvents& events) {
  LanguageModel& model = *request.served.model;
  const std::vector<TokenId>& prompt = request.prompt_of(index);
  Transcriber transcriber(request, prompt);
  GenerationOptions options = request.generation;
  options.sampling.seed += index % request.choices_per_prompt;
  options.drafter = std::make_shared<TextLookup>();
  options.is_complete = [&] { return transcriber.is_complete(); };
  if (!request.openings.empty())
    options.allows = [&](TokenId id) { return transcriber.allows(id); };

  session_options.reserve = positions_to_reserve(model, prompt, options);
  InferenceSession session = model.open_session(std::move(session_options));
  const int reused_of_adapter = session.reused_tokens();
  events.on_open();
  int recoveries_told = -1;
  const Generation result = generate(model, session, prompt, options, [&](const NewToken& token) {
    Piece piece = transcriber.take(token);
    if (std::exchange(recoveries_told, session.recoveries()) != session.recoveries()) {
      piece.journey = journey_of(session);
    }
    events.on_piece(std::move(piece));
  });

  Piece last = transcriber.finish(result.stopped);
  last.journey = journey_of(session);
  last.journey["first_token_s"] = to_seconds(result.first_token);
  last.journey["tokens_per_s"] = result.tokens_per_second;
  events.on_piece(std::move(last));
  const auto prompt_tokens = static_cast<int>(prompt.size());
  return {prompt_tokens, std::min(session.reused_tokens() - reused_of_adapter, prompt_tokens),
          static_cast<int>(result.ids.size())};
}

}  // namespace floret::api
