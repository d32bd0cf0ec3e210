#pragma once

#include "runtime/serving/host.hpp"

namespace floret {

/// One forward or backward request, to blocks or to an expert. Making one checks the request.
class Job {
public:
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() { cancel_.request_stop(); }

  bool answers(ConnectionId connection, RequestId request) const {
    return connection == caller_.connection && request == request_;
  }
  Rank rank() const { return rank_; }
  /// The most that it will hold.
  std::size_t bytes() const { return bytes_; }
  /// Of a job that takes turns with the peer's others. An expert's has none, and starts at once.
  virtual std::int64_t tokens() const { return 0; }
  bool has_started() const { return ticket_ != 0; }

  void start(Ticket ticket) {
    ticket_ = ticket;
    begin();
  }
  /// Takes the last task's output. True once the caller has its answer.
  virtual bool resume(Outcome output, Time now) = 0;
  void tell_caller(const Failure& cause) { host_.reply(caller_.connection, {request_, cause}); }

protected:
  Job(Host& host, const Caller& caller, RequestId request, Pass pass, Time now)
      : host_(host),
        caller_(caller),
        request_(request),
        rank_{pass == Pass::backward ? backward_priority : forward_priority, now} {}

  virtual void begin() = 0;

  /// Every task keeps the request's rank, so an old request finishes before a new one starts.
  void submit(Task task) {
    task.rank = rank_;
    task.cancelled = cancel_.get_token();
    host_.submit(ticket_, std::move(task));
  }
  void reply(Tensors tensors) {
    host_.reply(caller_.connection, {request_, Result{}, std::move(tensors)});
  }
  /// Keeps the node from leaving these blocks, or with none from stopping, for a while.
  void hold(BlockRange blocks, std::size_t bytes) {
    in_use_ = host_.use(blocks);
    bytes_ = bytes;
  }

  Host& host() const { return host_; }
  const PeerId& peer() const { return caller_.peer; }

private:
  Host& host_;
  Caller caller_;
  RequestId request_;
  Rank rank_;
  Ticket ticket_ = 0;
  std::size_t bytes_ = 0;
  Lease in_use_;
  std::stop_source cancel_;
};

}  // namespace floret
