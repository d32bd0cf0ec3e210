#pragma once

#include "runtime/serving/host.hpp"

namespace floret {

/// One forward or backward request, taken a block at a time so that inference can get in between.
/// Backward first runs forward again, since a node keeps nothing from one request to the next.
class TrainingJob {
public:
  /// Checks the request.
  TrainingJob(Host& host, ConnectionId connection, const Message& request, Time now);
  TrainingJob(const TrainingJob&) = delete;
  TrainingJob& operator=(const TrainingJob&) = delete;
  ~TrainingJob() { cancel_.request_stop(); }

  bool answers(ConnectionId connection, RequestId request) const {
    return connection == connection_ && request == request_;
  }
  /// The most that it will hold.
  std::size_t bytes() const { return bytes_; }

  void start(Ticket ticket);
  /// Takes the last task's output. True once the caller has its answer.
  bool resume(Tensor output);
  void tell_caller(const Failure& cause) { host_.reply(connection_, {request_, cause}); }

private:
  void submit_next();

  Host& host_;
  ConnectionId connection_;
  RequestId request_;
  Time arrival_;
  Ticket ticket_ = 0;
  std::size_t bytes_ = 0;
  std::stop_source cancel_;

  BlockRange blocks_;
  Lease blocks_in_use_;
  std::vector<int> lengths_;
  Pass pass_ = Pass::forward;
  int block_ = 0;
  std::vector<Tensor> inputs_;  // Of the blocks up to block_, as far as they are still needed.
  std::optional<Tensor> gradient_;
};

}  // namespace floret
