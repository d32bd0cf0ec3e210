#pragma once

#include <map>

#include "client/language_model.hpp"
#include "runtime/answer/tool_calls.hpp"
#include "runtime/chat/chat_template.hpp"

namespace floret::api {

/// How a model reads and writes text. Its adapters share that.
struct Language {
  Language(Repository& repository, Tokenizer its_tokenizer, std::vector<TokenId> its_end_tokens,
           int vocab_size);

  int vocab_size() const { return static_cast<int>(token_bytes.size()); }

  Tokenizer tokenizer;
  std::vector<TokenId> end_tokens;
  std::vector<std::string> token_bytes;  ///< For each row of the head.
  std::optional<ChatTemplate> chat_template;
  std::string why_no_chat = "it has no chat template";
  std::optional<ToolFormat> tool_format;
  /// The tags of a call, where they are special tokens and would otherwise give no text.
  std::map<TokenId, std::string_view> silent_tags;
};

/// A model, with an adapter or without, under the id that requests name.
struct ServedModel {
  std::string id;
  std::shared_ptr<LanguageModel> model;
  std::shared_ptr<const Language> language;
  int context_length = 0;  ///< What its adapter's prompt leaves for a text.
};

}  // namespace floret::api
