#include "runtime/http/connection.hpp"

#include <tuple>

#include <boost/asio/post.hpp>
#include <netinet/tcp.h>

#include "runtime/base/log.hpp"

namespace floret::http {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Tcp = asio::ip::tcp;
using Code = boost::system::error_code;

// Closing with bytes unread resets the connection, and the client may then lose the answer.
constexpr Duration linger_time = 2s;

/// A client that leaves its network closes nothing, and would be worked for until the buffers fill.
void give_up_after(Duration silence, int socket) {
  const auto set = [&](int level, int option, std::int64_t value) {
    const int number = static_cast<int>(value);
    ::setsockopt(socket, level, option, &number, sizeof number);
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL}) {
    set(IPPROTO_TCP, option, std::max<std::int64_t>(silence / 3s, 1));
  }
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, silence / 1ms);
}

}  // namespace

Connection::Connection(const Site& site, Tcp::socket socket)
    : site_(site), socket_(std::move(socket)), timer_(socket_.get_executor()) {
  Code ignored;
  std::ignore = socket_.set_option(Tcp::no_delay(true), ignored);
  give_up_after(site.limits.write_time, socket_.native_handle());
  client_ = host_ = socket_.remote_endpoint(ignored).address().to_string();
}

template <class Action>
void Connection::guarded(Action action) try {
  if (phase_ != Phase::closed) action();
} catch (const std::exception& error) {
  log::warn("dropped the HTTP client {}: {}", host_, error.what());
  close();
}

auto Connection::then(void (Connection::*next)(std::size_t)) {
  return [this, self = shared_from_this(), next](const Code& error, std::size_t bytes) {
    guarded([&] { error ? close() : (this->*next)(bytes); });
  };
}

std::function<void()> Connection::waker(void (Connection::*next)()) {
  return [executor = socket_.get_executor(), weak = weak_from_this(), next] {
    asio::post(executor, [weak, next] {
      if (const auto self = weak.lock()) self->guarded([&] { std::invoke(next, *self); });
    });
  };
}

void Connection::start() {
  guarded([&] {
    await_request();
    read();
  });
}

void Connection::give_way(int status, const std::string& cause) {
  guarded([&] {
    const bool can_tell = phase_ == Phase::idle || phase_ == Phase::receiving;
    can_tell ? turn_away(site_.handlers.explain(status, cause)) : close();
  });
}

void Connection::close() {
  const auto self = shared_from_this();
  phase_ = Phase::closed;
  Code ignored;
  std::ignore = socket_.close(ignored);
  timer_.cancel();
  site_.on_close(self);
  if (const auto slot = std::exchange(slot_, nullptr)) slot->hang_up();
}

void Connection::enter(Phase phase, Duration time_allowed) {
  phase_ = phase;
  since_ = Clock::now();
  allow(time_allowed);
}

void Connection::allow(Duration time) {
  timer_.expires_after(time);
  timer_.async_wait([this, self = shared_from_this()](const Code& cancelled) {
    // It may have been set again after it fired.
    if (!cancelled && timer_.expiry() <= Clock::now()) guarded([this] { time_out(); });
  });
}

void Connection::time_out() {
  if (phase_ == Phase::receiving) {
    give_way(408, "a request must arrive within " + format_duration(site_.limits.request_time));
  } else {
    close();
  }
}

void Connection::await_request() {
  reader_ = std::make_unique<RequestReader>(site_.limits);
  manner_ = {};
  body_room_ = 0;
  enter(Phase::idle, site_.limits.idle_time);
}

void Connection::read() {
  socket_.async_read_some(asio::buffer(arrived_), then(&Connection::take_input));
}

void Connection::take_input(std::size_t bytes) {
  if (phase_ == Phase::answering && input_.size() + bytes > site_.limits.header_bytes) {
    // Too much is sent ahead of its turn. The client sends it again on another connection.
    manner_.keep_alive = false;
  } else if (phase_ != Phase::lingering) {
    input_.append(arrived_.data(), bytes);
    parse();
  }
  read();
}

void Connection::parse() {
  if (phase_ == Phase::idle && !input_.empty()) enter(Phase::receiving, site_.limits.request_time);
  while (phase_ == Phase::receiving) {
    switch (reader_->read(input_)) {
      case RequestReader::Event::starved: return;
      case RequestReader::Event::header: screen(); break;
      case RequestReader::Event::complete: dispatch(); break;
      case RequestReader::Event::refused:
        give_way(reader_->refusal_status, reader_->refusal);
        break;
    }
  }
}

void Connection::screen() {
  const Handlers& handlers = site_.handlers;
  Request& request = reader_->request;
  manner_ = reader_->manner;
  request.client = client_ = handlers.identify(request).value_or(host_);
  if (auto refusal = handlers.screen(request)) {
    turn_away(std::move(*refusal));
    return;
  }
  body_room_ = reader_->body_room;
  if (body_room_ > 0) site_.fit_bodies();
  if (phase_ == Phase::receiving && manner_.awaits_continue) write("HTTP/1.1 100 Continue\r\n\r\n");
}

// The rest of the request is unread, so the connection cannot carry another.
void Connection::turn_away(Response response) {
  manner_.keep_alive = false;
  reader_.reset();  // What has come of the body no longer counts against the room.
  open_reply().send(std::move(response));
  flush();
}

void Connection::dispatch() {
  try {
    site_.handlers.answer(std::move(reader_->request), open_reply());
  } catch (const std::exception& error) {
    log::warn("an HTTP request failed: {}", error.what());
  }
  flush();
}

Reply Connection::open_reply() {
  answer_is_whole_ = false;
  enter(Phase::answering, site_.limits.write_time);
  slot_ = std::make_shared<ReplySlot>(site_.limits.unsent_bytes, waker(&Connection::flush));
  return Reply(slot_);
}

void Connection::flush() {
  if (phase_ != Phase::answering || !slot_) return;
  if (slot_->has_overflowed()) {
    close();
    return;
  }
  if (!output_.empty()) return;
  ReplySlot::Load load = slot_->take();
  if (load.state == ReplySlot::State::abandoned && !load.is_stream) {
    Response apology = site_.handlers.explain(500, "the server failed to answer");
    std::string body = std::exchange(apology.body, {});
    load = {ReplySlot::State::complete, std::move(apology), false, std::move(body)};
  }
  answer_is_whole_ = load.state == ReplySlot::State::complete;
  if (std::string bytes = encode(load, manner_); !bytes.empty()) {
    allow(site_.limits.write_time);
    write(std::move(bytes));
  } else if (answer_is_whole_) {
    finish();
  } else if (load.state == ReplySlot::State::abandoned) {
    close();
  } else {
    timer_.expires_at(Time::max());  // A handler may take any time.
  }
}

void Connection::write(std::string bytes) {
  output_ = std::move(bytes);
  written_ = 0;
  write_rest();
}

void Connection::write_rest() {
  socket_.async_write_some(asio::buffer(output_) + written_, then(&Connection::note_written));
}

void Connection::note_written(std::size_t bytes) {
  written_ += bytes;
  if (written_ < output_.size()) {
    write_rest();
    return;
  }
  output_.clear();
  output_.shrink_to_fit();
  if (phase_ == Phase::answering && answer_is_whole_) {
    finish();
  } else {
    flush();
  }
}

void Connection::finish() {
  slot_.reset();
  if (manner_.keep_alive) {
    await_request();
    // Through the queue, so that a run of requests sent ahead does not deepen the stack.
    if (!input_.empty()) std::invoke(waker(&Connection::parse));
    return;
  }
  Code ignored;
  std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
  enter(Phase::lingering, linger_time);
}

}  // namespace floret::http
