#include "apps/api/served_model.hpp"

#include "runtime/base/log.hpp"

namespace floret::api {

Language::Language(Repository& repository, Tokenizer its_tokenizer,
                   std::vector<TokenId> its_end_tokens, int vocab_size)
    : tokenizer(std::move(its_tokenizer)), end_tokens(std::move(its_end_tokens)) {
  for (TokenId id = 0; id < vocab_size; ++id) token_bytes.push_back(tokenizer.bytes_of(id));
  for (const std::string_view tag : {call_opener, call_closer}) {
    const auto id = tokenizer.find(tag);
    if (id && tokenizer.bytes_of(*id).empty()) silent_tags[*id] = tag;
  }
  try {
    chat_template = ChatTemplate::find(repository);
  } catch (const Error& error) {
    if (error.fault() != Fault::mistake) throw;
    why_no_chat = error.what();
  }
  if (chat_template) {
    tool_format = tool_format_of(chat_template->source_for_tools());
  } else {
    log::warn("{} can complete text, but not chat: {}", repository.name(), why_no_chat);
  }
}

}  // namespace floret::api
