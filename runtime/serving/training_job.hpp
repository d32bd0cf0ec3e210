#pragma once

#include "runtime/serving/host.hpp"

namespace floret {

/// One forward or backward request, taken a block at a time. Backward first runs forward again,
/// unless the activation cache still has the blocks' inputs.
class TrainingJob {
public:
  /// Checks the request.
  TrainingJob(Host& host, const Caller& caller, const Message& request, Time now);
  TrainingJob(const TrainingJob&) = delete;
  TrainingJob& operator=(const TrainingJob&) = delete;
  ~TrainingJob() { cancel_.request_stop(); }

  bool answers(ConnectionId connection, RequestId request) const {
    return connection == caller_.connection && request == request_;
  }
  Rank rank() const { return {gradient_ ? backward_priority : forward_priority, arrival_}; }
  std::int64_t tokens() const { return inputs_.front().size(0); }
  /// The most that it will hold.
  std::size_t bytes() const { return bytes_; }
  bool has_started() const { return ticket_ != 0; }

  void start(Ticket ticket);
  /// Takes the last task's output. True once the caller has its answer.
  bool resume(Tensor output, Time now);
  void tell_caller(const Failure& cause) { host_.reply(caller_.connection, {request_, cause}); }

private:
  void submit_next();
  void answer(Tensor output, Time now);

  Host& host_;
  Caller caller_;
  RequestId request_;
  Time arrival_;
  Ticket ticket_ = 0;
  std::size_t bytes_ = 0;
  std::stop_source cancel_;

  Forward asked_;
  Lease blocks_in_use_;
  std::vector<HeldPart> adapter_;
  Pass pass_ = Pass::forward;
  int block_ = 0;
  std::vector<Tensor> inputs_;  // Of the blocks up to block_, as far as they are still needed.
  std::optional<Tensor> gradient_;
  std::vector<Tensor> adapter_gradients_;  // From block_'s on.
};

}  // namespace floret
