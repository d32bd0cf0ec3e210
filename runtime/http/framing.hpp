#pragma once

#include <memory>

#include "runtime/http/reply_slot.hpp"
#include "runtime/http/server.hpp"

// Between bytes and messages, with no socket.
namespace floret::http {

/// What a request's header says about the way to answer it.
struct Manner {
  bool keep_alive = false;
  bool knows_chunks = true;
  bool wants_body = true;
  bool awaits_continue = false;
};

/// Reads one request.
class RequestReader {
public:
  enum class Event { starved, header, complete, refused };

  explicit RequestReader(const Limits& limits);
  ~RequestReader();

  /// Takes bytes from the front of `input`, up to the next event.
  Event read(std::string& input);

  Request request;  ///< From the header on, and with its body once complete.
  Manner manner;
  std::size_t body_room = 0;  ///< The most that its body can take.
  int refusal_status = 0;
  std::string refusal;

private:
  struct Parser;

  Event take_header();
  Event turn_away(int status, std::string cause);

  const Limits& limits_;
  std::unique_ptr<Parser> parser_;
  std::size_t header_bytes_ = 0;
};

/// The next part of an answer. A status that has no body is noted in `manner` for the later ones.
std::string encode(const ReplySlot::Load& load, Manner& manner);

}  // namespace floret::http
