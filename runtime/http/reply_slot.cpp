#include "runtime/http/reply_slot.hpp"

namespace floret::http {

void ReplySlot::start(Response response, bool is_stream) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::unanswered) return;
  bytes_ = std::exchange(response.body, {});
  head_ = std::move(response);
  is_stream_ = is_stream;
  enter(is_stream ? State::streaming : State::complete);
}

bool ReplySlot::write(std::string_view piece) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::streaming || !wake_) return false;
  if (being_sent_ + bytes_.size() > max_unsent_) {
    enter(State::overflowed);
    return false;
  }
  const bool is_news = bytes_.empty();
  bytes_ += piece;
  if (is_news) wake_();
  return true;
}

void ReplySlot::end() {
  const std::lock_guard lock(mutex_);
  if (state_ == State::streaming) enter(State::complete);
}

void ReplySlot::abandon() {
  const std::lock_guard lock(mutex_);
  if (state_ == State::unanswered || state_ == State::streaming) enter(State::abandoned);
}

ReplySlot::Load ReplySlot::take() {
  const std::lock_guard lock(mutex_);
  being_sent_ = bytes_.size();
  return {state_, std::exchange(head_, std::nullopt), is_stream_, std::exchange(bytes_, {})};
}

bool ReplySlot::has_overflowed() const {
  const std::lock_guard lock(mutex_);
  return state_ == State::overflowed;
}

void ReplySlot::hang_up() {
  {
    const std::lock_guard lock(mutex_);
    wake_ = nullptr;
  }
  gone_.request_stop();
}

void ReplySlot::enter(State state) {
  state_ = state;
  if (wake_) wake_();
}

}  // namespace floret::http
