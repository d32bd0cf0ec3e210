#pragma once

#include <set>

#include "apps/api/parameters.hpp"
#include "apps/api/served_model.hpp"
#include "client/generation.hpp"

namespace floret::api {

enum class CompletionKind { chat, completions };

/// The tools that an answer may call.
struct ToolUse {
  ToolFormat format;
  std::set<std::string> names;
  bool allows_several = true;
};

/// A request that has been understood in full, and found possible.
struct CompletionRequest {
  CompletionKind kind;
  const ServedModel& served;
  std::vector<std::vector<TokenId>> prompts;
  int choices_per_prompt = 1;
  GenerationOptions generation;
  std::vector<std::string> stops;
  std::optional<int> top_logprobs;  ///< Nothing for no logprobs at all.
  std::optional<ToolUse> tools;
  /// Those of a Grammar, or none for a free answer.
  std::vector<std::string> openings;
  std::string closing;
  bool is_streamed = false;
  bool streams_usage = false;

  int choices() const { return static_cast<int>(prompts.size()) * choices_per_prompt; }
  const std::vector<TokenId>& prompt_of(int choice) const {
    return prompts[choice / choices_per_prompt];
  }
};

/// A 404 if there is none.
const ServedModel& find_model(std::span<const ServedModel> models, std::string_view id);

/// Rejects whatever would change the result and is not supported.
CompletionRequest parse_request(CompletionKind kind, std::string_view text,
                                std::span<const ServedModel> models);

/// The part of that which only a chat has: messages, tools and the response's format.
void read_chat(Parameters& body, CompletionRequest& request);

}  // namespace floret::api
