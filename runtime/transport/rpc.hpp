#pragma once

#include <future>
#include <map>
#include <mutex>

#include "runtime/transport/transport.hpp"

namespace floret {

/// Pairs replies with requests, and keeps sessions alive. Any thread may use it.
class Rpc {
public:
  /// Runs on the transport's thread. A lost connection or a timeout comes as a Failure too.
  using Answer = std::function<void(Message)>;

  explicit Rpc(Transport& transport) : transport_(transport) {}

  /// The events that the transport must be started with, but for incoming requests.
  Transport::Events events();

  RequestId call(const Endpoint& node, Message request, Duration timeout, Answer answer);
  std::future<Message> call(const Endpoint& node, Message request, Duration timeout);
  /// The node drops what it has not run yet. The answer still comes.
  void cancel(const Endpoint& node, RequestId request) { send(node, {0, Cancel{request}}); }
  void send(const Endpoint& node, const Message& message);

  /// `listener` gets the session's StepDone and SessionEnded messages until it is closed.
  void watch_session(const Endpoint& node, SessionId session, Answer listener);
  void close_session(SessionId session);

private:
  struct Waiter {
    Endpoint node;
    Answer answer;
    Time deadline;
    bool lost = false;
  };

  void on_reply(const Endpoint& node, Message message);
  void on_loss(const Endpoint& node, const std::string& cause);
  void on_tick(Time now);

  Transport& transport_;
  std::mutex mutex_;
  RequestId last_request_ = 0;
  std::map<RequestId, Waiter> requests_;
  std::map<SessionId, Waiter> sessions_;
  Time kept_alive_;
};

}  // namespace floret
