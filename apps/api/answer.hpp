#pragma once

#include <mutex>

#include "apps/api/choice.hpp"
#include "runtime/http/reply.hpp"

namespace floret::api {

/// The response to one request, in OpenAI's shapes: sent as events while its choices are made, or
/// whole at the end. Each choice's thread may use it.
class Answer {
public:
  Answer(const CompletionRequest& request, http::Reply reply);

  /// From here on a stream's errors are events, since its status has been sent.
  void begin();
  void add(int choice, Piece piece);
  /// Shows proxies and clients that a silent stream is alive.
  void keep_alive();
  void finish(const Usage& usage);
  void fail(const ApiError& error);

private:
  struct Choice {
    Piece whole;
    int calls_sent = 0;
  };

  Json envelope(Json choices) const;
  Json choice_as_json(int index, const Piece& piece);
  Json message_of(Choice& choice, const Piece& piece) const;
  void send_chunk(Json choice, const Json& journey) const;
  void send_event(const Json& event) const;

  const CompletionRequest& request_;
  http::Reply reply_;
  std::string id_;
  std::int64_t created_;

  std::mutex mutex_;
  bool is_streaming_ = false;
  std::vector<Choice> choices_;
};

}  // namespace floret::api
