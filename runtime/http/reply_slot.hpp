#pragma once

#include <functional>
#include <mutex>
#include <stop_token>

#include "runtime/http/message.hpp"

namespace floret::http {

/// Where one answer waits between the threads that make it and the connection that sends it.
class ReplySlot {
public:
  enum class State { unanswered, streaming, complete, abandoned, overflowed };

  struct Load {
    State state;
    std::optional<Response> head;  ///< In the first load, and without its body.
    bool is_stream;
    std::string bytes;
  };

  /// `wake` is called, under the lock, whenever there is something new to take.
  ReplySlot(std::size_t max_unsent, std::function<void()> wake)
      : max_unsent_(max_unsent), wake_(std::move(wake)) {}

  void start(Response response, bool is_stream);
  bool write(std::string_view piece);
  void end();
  void abandon();
  std::stop_token client_gone() const { return gone_.get_token(); }

  /// Called when the last load has been sent.
  Load take();
  bool has_overflowed() const;
  /// The connection has ended, and must not be woken again.
  void hang_up();

private:
  void enter(State state);

  std::size_t max_unsent_;
  std::stop_source gone_;
  mutable std::mutex mutex_;
  std::function<void()> wake_;
  State state_ = State::unanswered;
  std::optional<Response> head_;
  bool is_stream_ = false;
  std::string bytes_;
  std::size_t being_sent_ = 0;
};

}  // namespace floret::http
