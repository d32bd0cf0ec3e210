#pragma once

#include <algorithm>

#include "runtime/serving/host.hpp"
#include "runtime/wire/chunking.hpp"

namespace floret {

/// One forward or backward request, to blocks or to an expert. Making one checks the request.
class Job {
public:
  enum class Target { blocks, expert };

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() { cancel_.request_stop(); }

  bool answers(ConnectionId connection, RequestId request) const {
    return connection == caller_.connection && request == request_;
  }
  Rank rank() const { return rank_; }
  virtual Target target() const = 0;
  /// In tokens for blocks, and in bytes for an expert.
  virtual std::int64_t size() const = 0;
  bool has_started() const { return ticket_ != 0; }

  /// It ranks from now, so the wait behind its own peer's requests passes nobody else's.
  void start(Ticket ticket, Time now) {
    // Whatever max_batch_size allows must be able to run; only a few of that size then do at once.
    const RequestMemory& memory = host_.request_memory();
    working_memory_ = memory.claim(caller_.peer, std::min(working_bytes_, memory.size() / 4));
    ticket_ = ticket;
    rank_.arrival = now;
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
  /// Keeps the node from leaving these blocks, or with none from stopping, for a while. The inputs
  /// take memory from now on, and the work once it starts.
  void hold(BlockRange blocks, const Tensors& inputs, std::size_t working_bytes) {
    input_memory_ = host_.request_memory().claim(caller_.peer, bytes_in(inputs));
    working_bytes_ = working_bytes;
    in_use_ = host_.use(blocks);
  }

  std::size_t working_bytes() const { return working_bytes_; }
  Host& host() const { return host_; }
  const PeerId& peer() const { return caller_.peer; }

private:
  Host& host_;
  Caller caller_;
  RequestId request_;
  Rank rank_;
  Ticket ticket_ = 0;
  std::size_t working_bytes_ = 0;
  Lease input_memory_;
  Lease working_memory_;
  Lease in_use_;
  std::stop_source cancel_;
};

}  // namespace floret
