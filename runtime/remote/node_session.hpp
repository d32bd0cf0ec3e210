#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <stop_token>

#include "runtime/remote/swarm.hpp"

namespace floret {

/// Where the replies of all of one inference session's nodes arrive.
class Inbox {
public:
  struct Arrival {
    Message message;
    Time at;
  };

  /// No true reply has more bytes of tensors than `largest_reply`.
  explicit Inbox(std::size_t largest_reply) : largest_reply_(largest_reply) {}

  /// A node that sends more than it can have been asked for loses its oldest replies.
  void push(Message message);
  /// If `copies_can_wait`, a node's copy of what it handed on does not end the wait by itself.
  std::optional<Arrival> pop(Time deadline, bool copies_can_wait);

private:
  std::size_t largest_reply_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Arrival> messages_;
  bool copies_can_wait_ = false;
};

/// A session on one node, from the request to open it until this is dropped.
class NodeSession {
public:
  NodeSession(std::shared_ptr<Swarm> swarm, Leg leg, Open request, std::shared_ptr<Inbox> inbox);
  NodeSession(const NodeSession&) = delete;
  NodeSession& operator=(const NodeSession&) = delete;
  ~NodeSession() { swarm_->rpc().close_session(id_); }

  /// Throws NodeError if the node would not open it.
  void await_open(const std::stop_token& stop);
  /// Throws NodeError if the node has ended it, or is gone.
  void check_alive() const;
  void send(Step step, const Tensor& input);

  const Leg& leg() const { return leg_; }
  const Endpoint& node() const { return leg_.node.record.endpoint; }
  SessionId id() const { return id_; }

  Encoding input_encoding = Encoding::none;
  /// The node has asked its clients to move.
  bool is_leaving = false;

private:
  struct Ending {
    std::mutex mutex;
    std::optional<Failure> cause;
  };

  std::shared_ptr<Swarm> swarm_;
  Leg leg_;
  SessionId id_ = random_id();
  std::shared_ptr<Ending> ending_ = std::make_shared<Ending>();
  std::future<Message> opened_;
};

}  // namespace floret
