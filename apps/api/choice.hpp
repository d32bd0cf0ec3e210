#pragma once

#include "apps/api/request.hpp"

namespace floret::api {

struct TokenOdds {
  TokenId id;
  double logprob;
};

struct ScoredToken {
  TokenOdds drawn;
  std::vector<TokenOdds> top;
  std::size_t offset = 0;  ///< Of its text in the answer's, in characters.
};

/// Some of a choice's answer, or all of it.
struct Piece {
  std::string text;
  std::vector<ToolCall> calls;
  std::vector<ScoredToken> tokens;
  std::string finish_reason;  ///< Only at the end.
  Json journey;               ///< The route and its times, whenever they are news.

  void append(Piece more);
};

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int completion_tokens = 0;
};

struct ChoiceEvents {
  /// Nodes have taken it on.
  std::function<void()> on_open;
  std::function<void(Piece)> on_piece;
};

/// Generates one of a request's choices, in a session of its own.
Usage run_choice(const CompletionRequest& request, int index, SessionOptions session_options,
                 const ChoiceEvents& events);

}  // namespace floret::api
