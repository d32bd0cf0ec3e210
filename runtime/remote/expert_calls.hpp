#pragma once

#include <deque>

#include "runtime/remote/expert_directory.hpp"

namespace floret {

/// Between tries of a forward pass.
constexpr Duration retry_pause = std::chrono::milliseconds(100);

/// Whether another try may succeed.
inline bool may_pass(const Error& error) {
  return error.fault() == Fault::busy || error.fault() == Fault::gone;
}

/// Calls to experts that are under way together, for one thread. Nothing is ever sent twice.
/// Whatever is unfinished when this ends is cancelled.
class ExpertCalls {
public:
  struct Outcome {
    std::size_t call = 0;
    /// Checked against the schema, and finite.
    Tensors tensors;
    std::optional<Error> error;
  };

  /// After a stop request, `next` fails as `gone`.
  explicit ExpertCalls(Swarm& swarm, std::stop_token stop = {});
  ExpertCalls(const ExpertCalls&) = delete;
  ExpertCalls& operator=(const ExpertCalls&) = delete;
  ~ExpertCalls();

  /// Both refuse tensors that do not fit the schema, and return the call's number, counted from 0.
  /// Rows go in one request, unless they are more than the node takes at once.
  std::size_t forward(const ExpertHost& host, const Tensors& inputs);
  /// Trains the expert. The outcome has a gradient for each float32 input.
  std::size_t backward(const ExpertHost& host, Tensors inputs, const Tensors& output_gradients);

  /// Waits for a call to end. Nothing at the deadline, or if none is under way.
  std::optional<Outcome> next(Time deadline = Time::max());

private:
  struct Call {
    ExpertUid uid;
    Endpoint node;
    std::vector<TensorHeader> expected;
    std::vector<Tensors> parts;
    std::size_t unanswered = 0;
  };
  /// One request's share of a call.
  struct Part {
    std::size_t call;
    std::size_t index;
    std::int64_t rows;
    std::size_t bytes;
  };
  /// What goes to one node.
  struct Lane {
    std::deque<std::pair<Part, Message>> waiting;
    std::map<RequestId, Part> sent;
    std::size_t bytes_sent = 0;
  };
  struct Inbox;

  std::size_t start(const ExpertHost& host, const Body& body, const Tensors& tensors,
                    std::span<const TensorHeader> taken, std::vector<TensorHeader> given);
  void send_waiting(const Endpoint& node);
  std::optional<Outcome> take(const Part& part, Message reply);

  Swarm& swarm_;
  std::stop_token stop_;
  std::shared_ptr<Inbox> inbox_;
  std::size_t started_ = 0;
  std::map<std::size_t, Call> calls_;
  std::map<Endpoint, Lane> lanes_;
};

}  // namespace floret
