#pragma once

#include <array>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>

#include "runtime/http/framing.hpp"

namespace floret::http {

class Connection;

/// What a connection needs of its server.
struct Site {
  Limits limits;
  Handlers handlers;
  /// Called once a connection has claimed room for a body. It may make any of them give way.
  std::function<void()> fit_bodies;
  std::function<void(const std::shared_ptr<Connection>&)> on_close;
};

/// One client's requests and their answers, in turn. It is always reading, which is how it learns
/// at once that the client has gone.
class Connection : public std::enable_shared_from_this<Connection> {
public:
  Connection(const Site& site, boost::asio::ip::tcp::socket socket);

  void start();
  /// Ends the connection, and says why unless an answer has begun.
  void give_way(int status, const std::string& cause);
  void close();

  /// Who sent its latest request; before the first, its address.
  const std::string& client() const { return client_; }
  /// If not, it only waits for its client to send, read or close.
  bool awaits_handler() const { return phase_ == Phase::answering && !answer_is_whole_; }
  /// When its latest request or answer began, or the last one ended.
  Time since() const { return since_; }
  /// The most that the body which is arriving can take.
  std::size_t body_room() const { return phase_ == Phase::receiving ? body_room_ : 0; }

private:
  enum class Phase { idle, receiving, answering, lingering, closed };

  template <class Action>
  void guarded(Action action);
  /// What to do when a read or a write has moved some bytes.
  auto then(void (Connection::*next)(std::size_t));
  /// Any thread may call the result, which has `next` run soon on the server's.
  std::function<void()> waker(void (Connection::*next)());

  void enter(Phase phase, Duration time_allowed);
  void allow(Duration time);
  void time_out();

  void await_request();
  void read();
  void take_input(std::size_t bytes);
  void parse();
  void screen();
  void turn_away(Response response);
  void dispatch();

  Reply open_reply();
  void flush();
  void write(std::string bytes);
  void write_rest();
  void note_written(std::size_t bytes);
  void finish();

  const Site& site_;
  boost::asio::ip::tcp::socket socket_;
  boost::asio::steady_timer timer_;
  std::string host_;
  std::string client_;
  Phase phase_ = Phase::idle;
  Time since_;

  std::array<char, 16U << 10U> arrived_{};
  std::string input_;
  std::unique_ptr<RequestReader> reader_;
  Manner manner_;
  std::size_t body_room_ = 0;

  std::shared_ptr<ReplySlot> slot_;
  std::string output_;
  std::size_t written_ = 0;
  bool answer_is_whole_ = false;
};

}  // namespace floret::http
