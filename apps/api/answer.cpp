#include "apps/api/answer.hpp"

#include <ctime>

#include "runtime/tokenizer/utf8.hpp"

namespace floret::api {
namespace {

// Nine letters and digits, since Mistral's templates take no other.
std::string new_call_id() { return fmt::format("c{:08x}", random_id() >> 32U); }

/// Part of a character is spelt in escapes, so that different tokens have different names.
std::string name_of(TokenId id, const Language& language) {
  const std::string& bytes = language.token_bytes[id];
  if (bytes.empty()) return std::string(language.tokenizer.special_text(id));
  if (utf8::valid_size(bytes) == bytes.size()) return bytes;
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) name += fmt::format("\\x{:02x}", byte);
  return name;
}

Json chat_logprobs(std::span<const ScoredToken> tokens, const Language& language) {
  const auto entry = [&](const TokenOdds& odds) {
    const std::string& bytes = language.token_bytes[odds.id];
    return Json{{"token", name_of(odds.id, language)},
                {"logprob", odds.logprob},
                {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const ScoredToken& token : tokens) {
    Json& top = content.emplace_back(entry(token.drawn))["top_logprobs"] = Json::array();
    for (const TokenOdds& odds : token.top) top.push_back(entry(odds));
  }
  return {{"content", content}, {"refusal", nullptr}};
}

Json completion_logprobs(std::span<const ScoredToken> tokens, const Language& language) {
  const auto name = [&](const TokenOdds& odds) { return name_of(odds.id, language); };
  Json lists;
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
    lists[key] = Json::array();
  for (const ScoredToken& token : tokens) {
    Json top = Json::object();
    for (const TokenOdds& odds : token.top) top.emplace(name(odds), odds.logprob);
    top.emplace(name(token.drawn), token.drawn.logprob);
    lists["tokens"].push_back(name(token.drawn));
    lists["token_logprobs"].push_back(token.drawn.logprob);
    lists["top_logprobs"].push_back(top);
    lists["text_offset"].push_back(token.offset);
  }
  return lists;
}

Json usage_as_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

bool says_nothing(const Piece& piece) {
  return piece.text.empty() && piece.calls.empty() && piece.tokens.empty() &&
         piece.journey.is_null();
}

}  // namespace

Answer::Answer(const CompletionRequest& request, http::Reply reply)
    : request_(request),
      reply_(std::move(reply)),
      id_(fmt::format("{}-{:016x}", request.kind == CompletionKind::chat ? "chatcmpl" : "cmpl",
                      random_id())),
      created_(std::time(nullptr)),
      choices_(request.choices()) {}

void Answer::begin() {
  const std::lock_guard lock(mutex_);
  if (!request_.is_streamed || std::exchange(is_streaming_, true)) return;
  reply_.begin({.content_type = "text/event-stream",
                .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
  if (request_.kind != CompletionKind::chat) return;
  // The openai package needs choices to appear in order, and counts the logprobs of a choice's
  // first chunk twice. Clients join a stream's strings, so the role is sent only here.
  const Json role{{"role", "assistant"}, {"content", request_.tools ? Json() : Json("")}};
  for (int index = 0; index < request_.choices(); ++index) {
    send_chunk(
        {{"index", index}, {"delta", role}, {"logprobs", nullptr}, {"finish_reason", nullptr}}, {});
  }
}

void Answer::add(int choice, Piece piece) {
  const std::lock_guard lock(mutex_);
  if (!is_streaming_) {
    choices_[choice].whole.append(std::move(piece));
  } else if (!says_nothing(piece)) {
    send_chunk(choice_as_json(choice, piece), piece.journey);
  }
}

void Answer::keep_alive() {
  const std::lock_guard lock(mutex_);
  if (is_streaming_) reply_.write(": working\n\n");
}

void Answer::finish(const Usage& usage) {
  const std::lock_guard lock(mutex_);
  Json last = envelope(Json::array());
  last["usage"] = usage_as_json(usage);
  if (is_streaming_) {
    if (request_.streams_usage) send_event(last);
    reply_.write("data: [DONE]\n\n");
    reply_.end();
    return;
  }
  for (int index = 0; index < request_.choices(); ++index) {
    last["choices"].push_back(choice_as_json(index, choices_[index].whole));
  }
  last["floret"] = choices_.front().whole.journey;
  reply_.send(json_response(last));
}

void Answer::fail(const ApiError& error) {
  const std::lock_guard lock(mutex_);
  if (is_streaming_) {
    send_event(error.body());
    reply_.end();
  } else {
    reply_.send(error.response());
  }
}

Json Answer::envelope(Json choices) const {
  const char* object = is_streaming_ ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id_},
          {"object", request_.kind == CompletionKind::chat ? object : "text_completion"},
          {"created", created_},
          {"model", request_.served.id},
          {"choices", std::move(choices)}};
}

Json Answer::choice_as_json(int index, const Piece& piece) {
  const bool is_chat = request_.kind == CompletionKind::chat;
  Json choice{{"index", index}};
  if (is_chat) {
    choice[is_streaming_ ? "delta" : "message"] = message_of(choices_[index], piece);
  } else {
    choice["text"] = piece.text;
  }
  const auto logprobs = is_chat ? chat_logprobs : completion_logprobs;
  choice["logprobs"] =
      request_.top_logprobs ? logprobs(piece.tokens, *request_.served.language) : Json();
  choice["finish_reason"] = or_null(piece.finish_reason);
  return choice;
}

Json Answer::message_of(Choice& choice, const Piece& piece) const {
  Json message = Json::object();
  if (!is_streaming_) {
    message = {{"role", "assistant"}, {"content", piece.calls.empty() ? Json("") : Json()}};
  }
  if (!piece.text.empty()) message["content"] = piece.text;
  for (const ToolCall& call : piece.calls) {
    Json& sent = message["tool_calls"].emplace_back(
        Json{{"id", new_call_id()},
             {"type", "function"},
             {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
    if (is_streaming_) sent["index"] = choice.calls_sent++;
  }
  return message;
}

void Answer::send_chunk(Json choice, const Json& journey) const {
  Json chunk = envelope(Json::array({std::move(choice)}));
  if (request_.streams_usage) chunk["usage"] = nullptr;
  if (!journey.is_null()) chunk["floret"] = journey;
  send_event(chunk);
}

void Answer::send_event(const Json& event) const {
  reply_.write(fmt::format("data: {}\n\n", to_text(event)));
}

}  // namespace floret::api
